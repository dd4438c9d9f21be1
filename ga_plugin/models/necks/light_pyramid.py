"""A feature pyramid with strides 8 to 64, which also passes two backbone feature maps through unchanged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ga_plugin.core.feature_transforms import FeatureSpec
from ga_plugin.core.layers import LayerNorm2d, PointwiseConv2d, ResidualBlock
from ga_plugin.models.precision import autocast_cpu_bfloat16, should_use_bfloat16
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import PositiveInt

STRIDES = (8, 16, 32, 64)


@dataclass(frozen=True)
class Pyramid(Sequence[Tensor]):
    """The neck's output. As a sequence it yields only `levels`, which is what an RPN head expects."""

    levels: tuple[Tensor, ...]  # [B, out_channels, H, W] for each of STRIDES
    detail_feat: Tensor  # the backbone's finest feature map
    last_feat: Tensor  # the backbone's coarsest feature map

    def __getitem__(self, index: Any) -> Any:
        return self.levels[index]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.levels)

    def __len__(self) -> int:
        return len(self.levels)


@MODELS.register_module()
class LightPyramid(nn.Module):
    """The presets' neck. The names of its layers are state_dict keys.

    Args:
        inputs: The backbone's feature maps at strides 4, 8, 16 and optionally 32. The detector supplies this.
        out_channels: The channels of each level.
        use_bfloat16: Compute in bfloat16 on a CPU that supports it.
    """

    def __init__(self, inputs: Sequence[FeatureSpec], out_channels: PositiveInt = 96, use_bfloat16: bool = True):
        super().__init__()
        self.out_channels = out_channels
        self.use_bfloat16 = use_bfloat16
        self.laterals = nn.ModuleList(
            nn.Sequential(PointwiseConv2d(spec.channels, out_channels), LayerNorm2d(out_channels))
            for spec in inputs[1:]
        )
        # A pixel shuffle recovers the sub-cell detail of the stride-16 features, which interpolation would lose.
        self.quarters = PointwiseConv2d(inputs[2].channels, 4 * out_channels)
        self.at_16 = nn.Sequential(ResidualBlock(out_channels), ResidualBlock(out_channels))
        self.at_8 = ResidualBlock(out_channels)
        self.at_32 = ResidualBlock(out_channels)
        self.at_64 = ResidualBlock(out_channels)
        self.norms = nn.ModuleList(LayerNorm2d(out_channels) for _ in STRIDES)

    def forward(self, feats: Sequence[Tensor]) -> Pyramid:
        """Return the float32 pyramid for `feats`, each [B, D, H, W] as `inputs` describes."""
        detail_feat, *lateral_feats = feats
        if not should_use_bfloat16(detail_feat.device, self.use_bfloat16):
            lateral_feats = [feat.float() for feat in lateral_feats]
        with autocast_cpu_bfloat16(detail_feat.device, self.use_bfloat16):
            laterals = [layer(feat) for layer, feat in zip(self.laterals, lateral_feats, strict=True)]
            in_16 = laterals[1]
            if len(laterals) > 2:
                in_16 = in_16 + _upsample_2x(laterals[2])
            out_16 = self.at_16(in_16)
            in_8 = laterals[0] + F.pixel_shuffle(self.quarters(lateral_feats[1]), 2)
            out_32 = self.at_32(F.avg_pool2d(out_16, 2))
            out_8 = self.at_8(in_8 + _upsample_2x(out_16))
            out_64 = self.at_64(F.avg_pool2d(out_32, 2, ceil_mode=True, count_include_pad=False))
            outputs = (out_8, out_16, out_32, out_64)
            levels = tuple(norm(output).float() for norm, output in zip(self.norms, outputs, strict=True))
        return Pyramid(levels, detail_feat, feats[-1])


def _upsample_2x(feat: Tensor) -> Tensor:
    return F.interpolate(feat, scale_factor=2, mode='bilinear')
