"""The dense layer that feeds the location and shape branches. It is nearly all of the head's cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.core.ops.winograd import convolve_pyramid, should_use_winograd

STEM_TYPES = ('full', 'narrow', 'depthwise', 'none')
# Enough to predict three values per cell, and a multiple of the SIMD width.
NARROW_CHANNELS = 16


@dataclass(frozen=True)
class Stem:
    """A stem's layer and how the head connects it."""

    conv: nn.Conv2d | None  # followed by a ReLU
    out_channels: int
    feeds_adaption: bool  # otherwise feature adaption reads the pyramid


def build_stem(stem_type: str, in_channels: int, feat_channels: int) -> Stem:
    """Build one of STEM_TYPES for a pyramid of `in_channels`. Only 'full' has `feat_channels` outputs."""
    if stem_type == 'none':
        return Stem(None, in_channels, feeds_adaption=False)
    out_channels = {'full': feat_channels, 'narrow': NARROW_CHANNELS, 'depthwise': in_channels}[stem_type]
    conv = nn.Conv2d(in_channels, out_channels, 3, padding=1, groups=in_channels if stem_type == 'depthwise' else 1)
    return Stem(conv, out_channels, feeds_adaption=stem_type == 'full')


def apply_stem(conv: nn.Conv2d, feats: Sequence[Tensor]) -> Tensor:
    """Apply `conv` and a ReLU to `feats`, one [B, D, H, W] map per level, and return [B * C, out_channels]."""
    if should_use_winograd(feats, conv.weight):
        return convolve_pyramid(feats, conv.weight, conv.bias).relu_()
    return flatten_pyramid([conv(feat).relu_() for feat in feats])
