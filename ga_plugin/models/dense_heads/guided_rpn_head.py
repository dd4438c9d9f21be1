"""The Guided Anchoring proposal head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.core.postprocess import DetectionBatch, PostprocessConfig, filter_proposals
from ga_plugin.core.stems import STEM_TYPES, apply_stem, build_stem
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.models.dense_heads.base_guided_head import DenseOutputs, GuidedHead, apply_conv_to_patches
from ga_plugin.models.head_settings import RPN
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import PositiveInt
from ga_plugin.utils.validation import validate_arguments


@MODELS.register_module()
class GuidedAnchorHead(GuidedHead):
    """Predict the location and shape of anchors, then score and refine only those anchors.

    Args:
        in_channels: The channels of each pyramid level.
        feat_channels: The channels of the adapted features.
        num_classes: Must be 1.
        stem: The type of the convolution before the location and shape branches, one of `STEM_TYPES`.
        with_location: If false, every cell is selected.
        with_shape: If false, each selected cell has the sliding-window anchors.
        with_adaption: If false, the feature adaption is a regular convolution.
        quick_start: Use Kaiming initialization for the hidden layers.
        **kwargs: The arguments of `GuidedHead`.
    """

    DEFAULTS = RPN

    @validate_arguments(RPN.key)
    def __init__(
        self,
        in_channels: PositiveInt,
        feat_channels: PositiveInt = 256,
        num_classes: PositiveInt = 1,
        stem: str = 'full',
        with_location: bool = True,
        with_shape: bool = True,
        with_adaption: bool = True,
        quick_start: bool = False,
        **kwargs: Any,
    ):
        if num_classes != 1:
            raise InputError(
                f'rpn_head.num_classes must be 1, not {num_classes}: proposals are class-agnostic. For a one-stage '
                "detector, use 'ga_plugin.GuidedRetinaHead'."
            )
        if stem not in STEM_TYPES:
            hint = suggest_nearest_name(str(stem), STEM_TYPES)
            raise InputError(f'rpn_head.stem is {stem!r}; expected one of {list(STEM_TYPES)}.{hint}')
        super().__init__(in_channels, num_classes, **kwargs)
        self.stem = build_stem(stem, in_channels, feat_channels)
        adaption_channels = self.stem.out_channels if self.stem.feeds_adaption else in_channels
        self.anchors_per_cell = 1 if with_shape else self.prior_generator.num_base_priors[0]
        self.rpn_conv = self.stem.conv if with_location or with_shape or self.stem.feeds_adaption else None
        self.conv_loc = nn.Conv2d(self.stem.out_channels, 1, 1) if with_location else None
        self.conv_shape = nn.Conv2d(self.stem.out_channels, 2, 1) if with_shape else None
        self.feature_adaption = self._build_adaption(adaption_channels, feat_channels, with_adaption and with_shape)
        self.conv_cls = nn.Conv2d(feat_channels, self.anchors_per_cell, 1)
        self.conv_reg = nn.Conv2d(feat_channels, self.anchors_per_cell * 4, 1)
        self._reset_parameters(quick_start, (self.conv_loc, self.conv_shape, self.conv_cls, self.conv_reg))

    def forward(self, x: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Tensor | None, Tensor | None]:
        """Return the adaption's input [B * C, D], location logits [B * C] and shapes [B * C, 2] for the pyramid `x`."""
        stem_feats = flatten_pyramid(x) if self.rpn_conv is None else apply_stem(self.rpn_conv, x)
        loc_logits = None if self.conv_loc is None else apply_conv_to_patches(self.conv_loc, stem_feats)[:, 0]
        shape_preds = None if self.conv_shape is None else apply_conv_to_patches(self.conv_shape, stem_feats)
        flat_feats = stem_feats if self.stem.feeds_adaption or self.rpn_conv is None else flatten_pyramid(x)
        return (flat_feats,), loc_logits, shape_preds

    def _forward_sparse(self, dense_outputs: DenseOutputs, flat_inds: Tensor) -> tuple[Tensor, Tensor]:
        (flat_feats,) = dense_outputs.flat_feats
        adapted_feats = self.feature_adaption(flat_feats, dense_outputs.grid, flat_inds, dense_outputs.shape_preds)
        logits = apply_conv_to_patches(self.conv_cls, adapted_feats)
        deltas = apply_conv_to_patches(self.conv_reg, adapted_feats)
        return logits[..., None], deltas.unflatten(1, (self.anchors_per_cell, 4))

    def predict_tensors(self, dense_outputs: DenseOutputs, config: PostprocessConfig) -> DetectionBatch:
        """Return the proposals of the selected cells. All shapes are static, and no value is read back."""
        grid = dense_outputs.grid
        selection = dense_outputs.selection
        image_starts = torch.arange(grid.num_images, device=selection.cell_inds.device) * grid.cells_per_image
        flat_inds = (selection.cell_inds + image_starts[:, None]).flatten()
        bboxes, scores, levels = self._refine_anchors(dense_outputs, flat_inds)
        valid_mask = selection.is_selected[..., None].expand(-1, -1, self.anchors_per_cell).flatten(1)
        candidates = DetectionBatch(
            bboxes.view(grid.num_images, -1, 4), scores.view_as(valid_mask), levels.view_as(valid_mask), valid_mask
        )
        return filter_proposals(grid, candidates, config)
