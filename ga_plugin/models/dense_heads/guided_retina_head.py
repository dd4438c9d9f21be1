"""RetinaNet's head with guided anchors."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmengine.model import bias_init_with_prob
from torch import Tensor, nn

from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.core.postprocess import DetectionBatch, PostprocessConfig, filter_detections
from ga_plugin.models.dense_heads.base_guided_head import DenseOutputs, GuidedHead, apply_conv_to_patches
from ga_plugin.models.head_settings import RETINA, Config
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import NonNegativeInt, PositiveInt
from ga_plugin.utils.validation import validate_arguments

CLASS_PRIOR = 0.01  # the initial class probability, since nearly every anchor is background


@MODELS.register_module()
class GuidedRetinaHead(GuidedHead):
    """Classification and regression each have a dense tower, followed by a feature adaption at the selected cells.

    Args:
        num_classes: The number of object classes.
        in_channels: The channels of each pyramid level.
        feat_channels: The channels of the towers and of the adapted features.
        stacked_convs: The number of convolutions in each tower.
        conv_cfg: The config of the towers' convolutions.
        norm_cfg: The config of the towers' normalization layers.
        quick_start: Use Kaiming initialization for the hidden layers.
        **kwargs: The arguments of `GuidedHead`.
    """

    DEFAULTS = RETINA
    conv_loc: nn.Conv2d

    @validate_arguments(RETINA.key)
    def __init__(
        self,
        num_classes: PositiveInt,
        in_channels: PositiveInt,
        feat_channels: PositiveInt = 256,
        stacked_convs: NonNegativeInt = 4,
        conv_cfg: Config | None = None,
        norm_cfg: Config | None = None,
        quick_start: bool = False,
        **kwargs: Any,
    ):
        super().__init__(in_channels, num_classes, **kwargs)
        *tower_in_channels, tower_out_channels = [in_channels] + [feat_channels] * stacked_convs

        def build_tower() -> nn.Sequential:
            options = {'kernel_size': 3, 'padding': 1, 'conv_cfg': conv_cfg, 'norm_cfg': norm_cfg}
            return nn.Sequential(*(ConvModule(channels, feat_channels, **options) for channels in tower_in_channels))

        self.cls_convs = build_tower()
        self.reg_convs = build_tower()
        self.conv_loc = nn.Conv2d(tower_out_channels, 1, 1)
        self.conv_shape = nn.Conv2d(tower_out_channels, 2, 1)
        self.feature_adaption_cls = self._build_adaption(tower_out_channels, feat_channels)
        self.feature_adaption_reg = self._build_adaption(tower_out_channels, feat_channels)
        self.retina_cls = nn.Conv2d(feat_channels, num_classes, 3, padding=1)
        self.retina_reg = nn.Conv2d(feat_channels, 4, 3, padding=1)
        self._reset_parameters(quick_start, (self.conv_loc, self.conv_shape, self.retina_cls, self.retina_reg))
        self.retina_cls.get_parameter('bias').data.fill_(bias_init_with_prob(CLASS_PRIOR))

    def init_weights(self) -> None:
        """Apply `init_cfg`, if any. Without one, each `ConvModule` would overwrite the constructor's initialization."""
        if self.init_cfg:
            super().init_weights()

    def forward(self, x: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
        """Return both towers' features, [B * C, D] each, location logits [B * C] and shapes [B * C, 2] for `x`."""
        cls_feats = flatten_pyramid([self.cls_convs(feat) for feat in x])
        reg_feats = flatten_pyramid([self.reg_convs(feat) for feat in x])
        loc_logits = apply_conv_to_patches(self.conv_loc, cls_feats)[:, 0]
        shape_preds = apply_conv_to_patches(self.conv_shape, reg_feats)
        return (cls_feats, reg_feats), loc_logits, shape_preds

    def _forward_sparse(self, dense_outputs: DenseOutputs, flat_inds: Tensor) -> tuple[Tensor, Tensor]:
        """The output layers are 3x3 convolutions, so the neighbors of the cells `flat_inds` are adapted too."""
        neighbor_flat_inds, patch_inds = dense_outputs.grid.get_neighbors(flat_inds)

        def forward_branch(adaption: nn.Module, output_conv: nn.Conv2d, flat_feats: Tensor) -> Tensor:
            adapted_feats = adaption(flat_feats, dense_outputs.grid, neighbor_flat_inds, dense_outputs.shape_preds)
            padded_feats = F.pad(adapted_feats, (0, 0, 0, 1))  # a zero row for neighbors outside the feature map
            patches = F.embedding(patch_inds, padded_feats).flatten(1)
            return apply_conv_to_patches(output_conv, patches)[:, None]

        cls_feats, reg_feats = dense_outputs.flat_feats
        logits = forward_branch(self.feature_adaption_cls, self.retina_cls, cls_feats)
        deltas = forward_branch(self.feature_adaption_reg, self.retina_reg, reg_feats)
        return logits, deltas

    def predict_tensors(self, dense_outputs: DenseOutputs, config: PostprocessConfig) -> DetectionBatch:
        """Return the detections of the selected cells. Shapes are dynamic, as the count of their neighbors varies."""
        grid = dense_outputs.grid
        flat_inds = dense_outputs.loc_mask.nonzero()[:, 0]
        bboxes, scores, levels = self._refine_anchors(dense_outputs, flat_inds)
        return filter_detections(grid, bboxes, scores, flat_inds // grid.cells_per_image, levels, config)
