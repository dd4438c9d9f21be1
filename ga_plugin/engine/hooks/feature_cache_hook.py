"""Pass a feature cache to a detector with a frozen backbone during training."""

from typing import Any

import timm
import torch
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from ga_plugin import __version__
from ga_plugin.engine.feature_cache import FeatureCache, compute_digest
from ga_plugin.models.data_preprocessor import FEATURE_CACHE_KEY, ChannelsLastPreprocessor
from ga_plugin.models.detectors.feature_rcnn import FeatureRCNN
from ga_plugin.models.detectors.submodules import unwrap_model
from ga_plugin.registry import HOOKS
from ga_plugin.utils.cache_store import DEFAULT_LIMIT_GB, CacheStore, EntryType
from ga_plugin.utils.logging import log_info
from ga_plugin.utils.setting_types import NonNegativeFloat


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Cache the features of a frozen backbone on disk. With a fine-tuned backbone, it does nothing.

    The cache is added to each training and validation batch, and so becomes an argument of `FeatureRCNN.forward`.

    Args:
        limit_gb: The size limit of the cache. Features that do not fit are recomputed. With 0, nothing is stored.
    """

    def __init__(self, limit_gb: NonNegativeFloat = DEFAULT_LIMIT_GB):
        self.limit_gb = limit_gb
        self._cache: FeatureCache | None = None

    def before_train(self, runner: Runner) -> None:
        model = unwrap_model(runner.model)
        if not (isinstance(model, FeatureRCNN) and model.backbone.frozen):
            return
        if not isinstance(model.data_preprocessor, ChannelsLastPreprocessor):  # any other drops the batch's cache
            log_info(
                f'Features are not cached: model.data_preprocessor.type is {type(model.data_preprocessor).__name__}; '
                'expected ga_plugin.ChannelsLastPreprocessor.'
            )
            return
        store = CacheStore(EntryType.FEATURES, self.limit_gb)
        self._cache = FeatureCache(model.compute_image_features, _compute_backbone_digest(model.backbone), store)
        log_info(f'Features are cached in {store.directory}, up to {self.limit_gb:g} GB. The first epochs are slower.')

    def _before_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, mode: str = 'train') -> None:
        # Validation under EMAHook has averaged weights, which differ by rounding from those in the cache's key.
        if self._cache and (mode == 'train' or not any(isinstance(hook, EMAHook) for hook in runner.hooks)):
            data_batch[FEATURE_CACHE_KEY] = self._cache

    def after_train(self, runner: Runner) -> None:
        if self._cache:
            runner.logger.info(
                f'Features were computed {self._cache.miss_count:,} times and read {self._cache.hit_count:,} times.'
            )
            self._cache = None


def _compute_backbone_digest(backbone: Any) -> str:
    """Other library versions round differently, and a cached run must equal an uncached one."""
    versions = __version__, torch.__version__, timm.__version__
    network_names = [network.name for network in backbone.networks]
    return compute_digest(repr((versions, backbone.use_bfloat16, network_names)), backbone.state_dict().values())
