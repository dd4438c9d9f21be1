"""A data preprocessor that produces channels-last batches, in which convolutions are fastest."""

from typing import Any

import torch
from mmdet.models import DetDataPreprocessor

from ga_plugin.registry import MODELS

# An optional key of a data batch. mmengine passes a preprocessed batch's keys to the model's `forward` as keywords.
FEATURE_CACHE_KEY = 'feature_cache'


@MODELS.register_module()
class ChannelsLastPreprocessor(DetDataPreprocessor):
    """Takes the arguments of `DetDataPreprocessor`. Feature maps inherit the layout, so flattening them is cheap."""

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """Return `inputs`, [B, 3, H, W], `data_samples`, and the `feature_cache` of `data` if it has one."""
        batch = super().forward(data, training)
        batch['inputs'] = batch['inputs'].contiguous(memory_format=torch.channels_last)
        if FEATURE_CACHE_KEY in data:
            batch[FEATURE_CACHE_KEY] = data[FEATURE_CACHE_KEY]
        return batch
