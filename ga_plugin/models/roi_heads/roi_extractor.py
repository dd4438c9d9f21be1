"""RoI extractors for the second stage."""

from collections.abc import Sequence

from mmdet.models import SingleRoIExtractor as MMDetSingleRoIExtractor
from mmengine.model import BaseModule
from torch import Tensor

from ga_plugin.core.grid import PyramidGrid, flatten_pyramid
from ga_plugin.core.ops.roi_align import map_roi_levels, roi_align
from ga_plugin.errors import InputError
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import PositiveFloat, PositiveInt, PositiveInts


@MODELS.register_module()
class RoIExtractor(BaseModule):
    """Equivalent to `SingleRoIExtractor` with `RoIAlign` at a fixed `sampling_ratio`, and faster on a CPU.

    Args:
        featmap_strides: The stride of each level.
        output_size: Bins per side.
        sampling_ratio: Sampling points per side of a bin.
        finest_scale: A RoI smaller than twice this many pixels maps to level 0, and each doubling adds one level.
    """

    def __init__(
        self,
        featmap_strides: PositiveInts = (4, 8, 16, 32),
        output_size: PositiveInt = 7,
        sampling_ratio: PositiveInt = 2,
        finest_scale: PositiveFloat = 56,
    ):
        super().__init__()
        if not isinstance(sampling_ratio, int) or sampling_ratio < 1:
            raise InputError(
                f'ga_plugin.RoIExtractor has sampling_ratio={sampling_ratio!r}; expected an integer of 1 or more. '
                'SingleRoIExtractor supports 0.'
            )
        self.featmap_strides = featmap_strides
        self.num_inputs = len(featmap_strides)
        self.output_size = output_size
        self.sampling_ratio = sampling_ratio
        self.finest_scale = finest_scale

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        """Return [K, D, output_size, output_size] for `feats`, each [B, D, H, W], and `rois`, [K, 5]."""
        padded_shape = [side * self.featmap_strides[0] for side in feats[0].shape[2:]]
        grid = PyramidGrid(feats, self.featmap_strides, [padded_shape] * len(feats[0]))
        levels = self.map_roi_levels(rois, self.num_inputs)
        return roi_align(flatten_pyramid(feats), grid, rois, levels, self.output_size, self.sampling_ratio)

    def map_roi_levels(self, rois: Tensor, num_levels: int) -> Tensor:
        """Return [K]: the level of each of `rois`, [K, 5] of (batch_idx, x1, y1, x2, y2)."""
        return map_roi_levels(rois, self.finest_scale, num_levels)


@MODELS.register_module()
class SingleRoIExtractor(MMDetSingleRoIExtractor):
    """Pools in float32. MMDetection's casts RoIs to the features' dtype, and a 256x256 area overflows float16."""

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None) -> Tensor:
        return super().forward([feat.float() for feat in feats], rois, roi_scale_factor)
