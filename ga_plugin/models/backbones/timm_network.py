"""A network of timm as a source of feature maps."""

import copy
import inspect
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from ga_plugin.core.feature_transforms import FeatureSpec
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.models.backbones.hub_weights import fetch_weights
from ga_plugin.models.backbones.origin_tracer import OriginTracer
from ga_plugin.models.precision import autocast_cpu_bfloat16
from ga_plugin.utils.logging import log_info

TRANSFORMER_STRIDE = 16  # the image is resized so that a patch of any size covers this many pixels
TRANSFORMER_LAYER_COUNT = 4  # evenly spaced layers: early ones localize edges, and late ones carry semantics
# The arguments that let a transformer take images of any size.
DYNAMIC_SIZE_OPTIONS = {'dynamic_img_size': True, 'strict_img_size': False}
# (height, width). Inputs are padded to multiples of 32; odd, unequal multiples expose any stricter requirement.
PROBE_SIZE = (96, 160)


def is_timm_name(name: Any) -> bool:
    """Whether `name` is in timm's registry. Its `hf-hub:` and `local-dir:` forms read a config when built."""
    if not isinstance(name, str) or ':' in name or not timm.is_model(name):
        return False
    return '.' not in name or name in timm.list_models(include_tags=True)


class TimmNetwork(nn.Module):
    """Computes feature maps from images [N, 3, H, W] with ImageNet's normalization. `specs` describes the maps.

    Args:
        name: A model name of timm.
        strides: The requested strides. Those that the network lacks are omitted.
    """

    def __init__(self, name: str, strides: Collection[int]):
        super().__init__()
        self.name = name.removeprefix('timm/')
        if not is_timm_name(self.name):
            raise InputError(f"timm has no network '{name}'.{suggest_nearest_name(name, timm.list_pretrained())}")
        with self._convert_errors('building it as a feature extractor'):
            self._build_network(strides)
        self.to(memory_format=torch.channels_last)

    @contextmanager
    def _convert_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # timm's networks reject an input with assertions and errors of any class
            raise InputError(
                f"timm's '{self.name}' cannot be a backbone: {action} raised {type(error).__name__}: {error}"
            ) from error

    def _build_network(self, strides: Collection[int]) -> None:
        with torch.device('meta'):
            full_model: Any = timm.create_model(self.name)
        parameter_names = inspect.signature(type(full_model)).parameters
        self._options: dict[str, Any] = {
            key: value for key, value in DYNAMIC_SIZE_OPTIONS.items() if key in parameter_names
        }
        stages = list(getattr(full_model, 'feature_info', ()))
        has_single_stride = len({stage['reduction'] for stage in stages}) == 1
        self.is_transformer = 'dynamic_img_size' in parameter_names and has_single_stride
        if self.is_transformer:
            self._patch_size = full_model.patch_embed.patch_size[0]
            self._layer_inds = [
                len(stages) * (index + 1) // TRANSFORMER_LAYER_COUNT - 1 for index in range(TRANSFORMER_LAYER_COUNT)
            ]
            self._options.update(num_classes=0)
            self.specs = [
                FeatureSpec(TRANSFORMER_LAYER_COUNT * full_model.embed_dim, TRANSFORMER_STRIDE, TRANSFORMER_STRIDE / 2)
            ]
        else:
            self._select_stages(full_model, strides)
        # How many channels, at the end of the last map, come from the network's last layer.
        self.last_channels = full_model.embed_dim if self.is_transformer else self.specs[-1].channels
        self.net = timm.create_model(self.name, **self._options)

        pretrained_cfg = full_model.pretrained_cfg
        self._license = pretrained_cfg.get('license')
        self._repository = pretrained_cfg.get('hf_hub_id')
        self._register_renormalization(tuple(pretrained_cfg['mean']), tuple(pretrained_cfg['std']))

    def _register_renormalization(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        """Register the affine map from ImageNet's normalization to the network's `mean` and `std`."""
        self._needs_renormalization = (mean, std) != (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        gain = torch.tensor(IMAGENET_DEFAULT_STD) / torch.tensor(std)
        shift = (torch.tensor(IMAGENET_DEFAULT_MEAN) - torch.tensor(mean)) / torch.tensor(std)
        self.register_buffer('gain', gain[:, None, None], persistent=False)
        self.register_buffer('shift', shift[:, None, None], persistent=False)

    def _select_stages(self, full_model: nn.Module, strides: Collection[int]) -> None:
        with torch.device('meta'):
            stages: Any = timm.create_model(self.name, features_only=True, **self._options).feature_info
        last_stage_by_stride = {stage['reduction']: index for index, stage in enumerate(stages.info)}
        out_indices = {stride: last_stage_by_stride[stride] for stride in strides if stride in last_stage_by_stride}
        if not out_indices or (len(last_stage_by_stride) == 1 and not self._options):
            raise InputError(
                f"timm's '{self.name}' cannot be a backbone: its feature maps have strides "
                f'{list(last_stage_by_stride)}; expected one of {list(strides)}, and a variable input size.'
            )
        self._options.update(features_only=True, out_indices=tuple(out_indices.values()))
        # `probe_specs` corrects these origins. A checkpoint that stores none depends on this rule: do not change it.
        first_conv = next(layer for layer in full_model.modules() if isinstance(layer, nn.Conv2d))
        has_patch_stem = first_conv.kernel_size == first_conv.stride
        self.specs = [
            FeatureSpec(stages.info[index]['num_chs'], stride, stride / 2 if has_patch_stem else 0.5)
            for stride, index in out_indices.items()
        ]

    def probe_specs(self, use_bfloat16: bool) -> list[FeatureSpec]:
        """Return `specs` with the origins that are traced in one forward pass, in the precision of `use_bfloat16`.

        Raises `InputError` if the pass fails, or if a map's shape contradicts `specs`.
        """
        height, width = PROBE_SIZE
        images = torch.zeros(1, 3, height, width).contiguous(memory_format=torch.channels_last)
        tracer = OriginTracer(images)
        with self._convert_errors(f'its forward pass on an image of height={height}, width={width}'):
            # Some networks cache values of their weights in a forward pass, and the real weights are loaded later.
            network = copy.deepcopy(self).eval()
            precision = autocast_cpu_bfloat16(images.device, use_bfloat16)
            with torch.random.fork_rng(devices=[]), torch.no_grad(), precision, tracer:
                feature_maps = network(images)
        shapes = [tuple(feature_map.shape[1:]) for feature_map in feature_maps]
        expected_shapes = [(spec.channels, height // spec.stride, width // spec.stride) for spec in self.specs]
        if shapes != expected_shapes:
            raise InputError(
                f"timm's '{self.name}' cannot be a backbone: for an image of height={height}, width={width}, its maps "
                f'at strides {[spec.stride for spec in self.specs]} have shapes {shapes}; expected {expected_shapes}.'
            )
        return [
            spec._replace(origin=tracer.get_origin(feature_map, spec.stride), default_origin=spec.origin)
            for spec, feature_map in zip(self.specs, feature_maps, strict=True)
        ]

    def load_pretrained(self) -> None:
        """Load timm's weights for this network from the hub or its cache."""
        if not self._repository:
            raise InputError(
                f"timm has no weights for '{self.name}'.{suggest_nearest_name(self.name, timm.list_pretrained())}"
            )
        path = fetch_weights(self._repository)
        logging.getLogger('timm').setLevel('ERROR')  # it reports the classifier's weights as unexpected keys
        # timm converts the weights. It is given a file because its own download falls back to a pickle.
        pretrained_net = timm.create_model(
            self.name, pretrained=True, pretrained_cfg_overlay={'file': path}, **self._options
        )
        self.net.load_state_dict(pretrained_net.state_dict())
        log_info(f'The backbone uses {self._repository}, under the license {self._license}.')

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return one feature map, [N, channels, H / stride, W / stride], for each of `specs`."""
        if self._needs_renormalization:
            images = images * self.gain + self.shift  # type: ignore[operator]
        net: Any = self.net
        if self.is_transformer:
            input_size = [side // TRANSFORMER_STRIDE * self._patch_size for side in images.shape[2:]]
            if self._patch_size != TRANSFORMER_STRIDE:
                images = F.interpolate(images, input_size, mode='bilinear')
            tokens = net.forward_intermediates(
                images, self._layer_inds, norm=True, intermediates_only=True, output_fmt='NLC'
            )
            grid_size = [side // self._patch_size for side in input_size]
            return [torch.cat(tokens, dim=2).unflatten(1, grid_size).permute(0, 3, 1, 2)]
        feats = net(images)
        if getattr(net, 'output_fmt', '') != 'NHWC':
            feats = [feat.permute(0, 2, 3, 1) for feat in feats]
        # The scale of raw features differs by a factor of 1,000 between networks.
        return [F.layer_norm(feat, feat.shape[3:]).permute(0, 3, 1, 2) for feat in feats]
