"""Guided, sliding-window and SiamRPN anchors from one description of the pyramid."""

import torch
from mmdet.models.task_modules import AnchorGenerator as SlidingWindowGenerator
from torch import Tensor

from ga_plugin.core.anchors import build_siamrpn_maps, compute_siamrpn_sizes, decode_anchor_sizes
from ga_plugin.errors import InputError
from ga_plugin.registry import TASK_UTILS
from ga_plugin.utils.setting_types import PositiveFloat, PositiveFloats, PositiveInt, PositiveInts
from ga_plugin.utils.validation import validate_arguments

MAX_SIAMRPN_ANCHORS = 10_000_000  # a tracker has a few thousand


@TASK_UTILS.register_module()
class AnchorGenerator(SlidingWindowGenerator):
    """The anchor generator of guided heads. Any head that takes MMDetection's generator can also use it.

    Args:
        strides: The strides of the L pyramid levels, in ascending order.
        ratios: The height-to-width ratios of the sliding-window anchors.
        scales: Their sizes, in strides. The smallest is also the base scale of guided anchors.
        octave_base_scale: The smallest scale, if `scales` is None.
        scales_per_octave: The number of scales, if `scales` is None.
        shape_std: A guided anchor's side is base scale * stride * exp(shape_std * the shape branch's output).
    """

    @validate_arguments('anchor_generator')
    def __init__(
        self,
        strides: PositiveInts = (4, 8, 16, 32, 64),
        ratios: PositiveFloats = (0.5, 1.0, 2.0),
        scales: PositiveFloats | None = None,
        octave_base_scale: PositiveFloat | None = 8,
        scales_per_octave: PositiveInt | None = 3,
        shape_std: PositiveFloat = 0.14,
    ):
        if scales is None:
            if not octave_base_scale or not scales_per_octave:
                raise InputError(
                    f'anchor_generator has scales=None, octave_base_scale={octave_base_scale} and '
                    f'scales_per_octave={scales_per_octave}; expected scales, or both of the others.'
                )
            scales = [octave_base_scale * 2 ** (step / scales_per_octave) for step in range(scales_per_octave)]
        if not ratios:
            raise InputError(f'anchor_generator.ratios is {ratios!r}; expected a non-empty list.')
        if not all(isinstance(stride, int | float) for stride in strides):
            raise InputError(f'anchor_generator.strides is {strides!r}; expected one number per level.')
        if list(strides) != sorted(strides):
            raise InputError(f'anchor_generator.strides is {strides!r}; expected ascending order.')
        super().__init__(strides=list(strides), ratios=list(ratios), scales=list(scales))
        self.level_strides = tuple(strides)
        # The base class rounds ratios and scales to float32.
        self._exact_ratios = tuple(ratios)
        self._exact_scales = tuple(scales)
        self.base_scale = min(scales)
        self.shape_std = shape_std

    def get_guided_base_sizes(self, device: torch.device) -> Tensor:
        """Return [L] on `device`: the side of each level's guided anchor when the shape branch predicts zero."""
        return torch.tensor(self.level_strides, dtype=torch.float32, device=device) * self.base_scale

    def get_sliding_window_sizes(self, device: torch.device) -> Tensor:
        """Return [L, A, 2] on `device`: the (w, h) of each level's A sliding-window anchors."""
        xyxy = torch.stack(self.base_anchors).to(device)
        return xyxy[..., 2:] - xyxy[..., :2]

    def decode_guided_sizes(self, shape_preds: Tensor, levels: Tensor) -> Tensor:
        """Return [K, 2] of (w, h) from the shape branch's `shape_preds`, [K, 2], at cells on `levels`, [K]."""
        base_sizes = self.get_guided_base_sizes(shape_preds.device)[levels]
        return decode_anchor_sizes(shape_preds.float() * self.shape_std, base_sizes)

    def siamrpn_anchors(self, score_size: int = 17, corners: bool = False, maps: bool = False) -> Tensor:
        """Return the anchors of SiamRPN and SiamDW, relative to the center of the search image.

        Args:
            score_size: The side S of the score map.
            corners: Return (x1, y1, x2, y2) instead of (cx, cy, w, h).
            maps: Return [4, A, S, S] instead of [A * S * S, 4]. The order is ratio, scale, row, column in both.
        """
        if len(self.level_strides) != 1:
            raise InputError(f'strides is {list(self.level_strides)}; SiamRPN anchors need one stride, such as [8].')
        (stride,) = self.level_strides
        sizes = compute_siamrpn_sizes(stride, self._exact_ratios, self._exact_scales)
        if not sizes.all():
            ratio_index = int(sizes.prod(1).argmin()) // len(self._exact_scales)
            raise InputError(
                f'At stride {stride}, the ratio {self._exact_ratios[ratio_index]} truncates an anchor side to 0 '
                'pixels; expected a ratio closer to 1.'
            )
        if score_size < 1 or len(sizes) * score_size**2 > MAX_SIAMRPN_ANCHORS:
            raise InputError(
                f'score_size is {score_size}; expected a score size of 1 or more that gives at most '
                f'{MAX_SIAMRPN_ANCHORS:,} anchors.'
            )
        anchors = build_siamrpn_maps(sizes, stride, score_size)
        if corners:
            anchors = torch.cat([anchors[:2] - anchors[2:] / 2, anchors[:2] + anchors[2:] / 2])
        return anchors if maps else anchors.flatten(1).T.contiguous()
