"""The loss modules of guided heads."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.losses import GIoULoss, QualityFocalLoss
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn

from ga_plugin.core.location_targets import LocationTargets
from ga_plugin.core.losses import compute_bounded_iou_loss, compute_location_loss, compute_quality_focal_loss
from ga_plugin.errors import InputError
from ga_plugin.models.head_settings import Config, HeadDefaults
from ga_plugin.registry import MODELS
from ga_plugin.utils.config_tree import get_type_name
from ga_plugin.utils.setting_types import NonNegativeFloat, UnitFloat

# The reference recipe divides by cells / 200, a constant estimate of the number of center cells.
CELLS_PER_CENTER = 200
IOU_LOSS_MODULE = GIoULoss.__module__  # defines all of MMDetection's losses on decoded boxes


@MODELS.register_module()
class LocationLoss(nn.Module):
    """Focal loss on the location map.

    Args:
        gamma: The focusing exponent.
        alpha: The weight of center cells. That of outside cells is 1 - `alpha`.
        outside_weight: An additional weight of outside cells, which far outnumber center cells.
        loss_weight: The weight of this loss in the total.
    """

    def __init__(
        self,
        gamma: NonNegativeFloat = 2.0,
        alpha: UnitFloat = 0.25,
        outside_weight: NonNegativeFloat = 0.1,
        loss_weight: NonNegativeFloat = 1.0,
    ):
        super().__init__()
        self.gamma = gamma
        self.alpha = alpha
        self.outside_weight = outside_weight
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, targets: LocationTargets, center_weights: Tensor | None) -> Tensor:
        """Return the scalar loss of `logits`, [B * C], against `targets`. `center_weights` is [B * C] or None."""
        losses = compute_location_loss(logits, targets, center_weights, self.alpha, self.gamma, self.outside_weight)
        return self.loss_weight * CELLS_PER_CENTER * losses.mean()


@MODELS.register_module()
class ShapeLoss(nn.Module):
    """Bounded IoU loss on the widths and heights of guided anchors.

    Args:
        beta: The threshold of the smooth L1 function.
        loss_weight: The weight of this loss in the total.
    """

    def __init__(self, beta: NonNegativeFloat = 0.2, loss_weight: NonNegativeFloat = 1.0):
        super().__init__()
        self.beta = beta
        self.loss_weight = loss_weight

    def forward(self, sizes: Tensor, target_sizes: Tensor, weights: Tensor | None, avg_factor: int) -> Tensor:
        """Return the summed loss over `avg_factor`. `sizes` and `target_sizes` are [P, 2], and `weights` is [P]."""
        losses = compute_bounded_iou_loss(sizes, target_sizes, self.beta)
        if weights is not None:
            losses = losses * weights[:, None]
        return self.loss_weight * losses.sum() / avg_factor


class AnchorLosses(nn.Module):
    """The classification and regression losses of anchors. It builds the targets that each loss type expects.

    Args:
        loss_cls: The config of one of MMDetection's sigmoid losses.
        loss_bbox: The config of one of MMDetection's regression losses.
        bbox_coder: Converts between boxes and deltas.
        reg_decoded_bbox: Apply `loss_bbox` to boxes instead of deltas. An IoU loss implies it.
        defaults: The head's default losses and config key.
    """

    def __init__(
        self,
        loss_cls: Config | None,
        loss_bbox: Config | None,
        bbox_coder: Any,
        reg_decoded_bbox: bool,
        defaults: HeadDefaults,
    ):
        super().__init__()
        self.cls: Any = _build_loss(loss_cls, defaults.loss_cls)
        self.bbox = _build_loss(loss_bbox, defaults.loss_bbox)
        use_sigmoid = getattr(self.cls, 'use_sigmoid', False)
        if not use_sigmoid:
            raise InputError(
                f'{defaults.key}.loss_cls has use_sigmoid={use_sigmoid}; expected use_sigmoid=True, since the head has '
                'no background logit.'
            )
        # An IoU loss is undefined on deltas, and diverges.
        self.reg_decoded_bbox = reg_decoded_bbox or type(self.bbox).__module__ == IOU_LOSS_MODULE
        self.bbox_coder = bbox_coder

    def forward(
        self,
        logits: Tensor,
        deltas: Tensor,
        anchors: Tensor,
        gt_bboxes: Tensor,
        gt_labels: Tensor,
        weights: Tensor | None,
        pos_weight: float,
        avg_factor: int,
    ) -> dict[str, Tensor]:
        """Return the scalar losses 'cls' and 'bbox' of S sampled anchors, of which the first P are positive.

        Args:
            logits: [S, num_classes].
            deltas: [P, 4], the predicted refinement of each positive.
            anchors: [P, 4].
            gt_bboxes: [P, 4], the gt box of each positive.
            gt_labels: [P].
            weights: [P], the weight of each positive in both losses, or None for ones.
            pos_weight: An additional weight of the positives in the classification loss.
            avg_factor: The divisor of both losses.
        """
        num_classes = logits.shape[1]
        neg_padding = (0, len(logits) - len(gt_labels))
        is_iou_aware = isinstance(self.cls, QualityFocalLoss)
        bbox_preds = self.bbox_coder.decode(anchors, deltas) if self.reg_decoded_bbox or is_iou_aware else deltas
        labels = F.pad(gt_labels, neg_padding, value=num_classes)  # MMDetection's background label is num_classes
        if weights is None:
            weights = anchors.new_ones(len(gt_labels))
        label_weights = F.pad(weights * pos_weight, neg_padding, value=1)

        # For empty inputs, some of MMDetection's losses detach from the graph, which breaks distributed training.
        losses = {'cls': logits.sum(), 'bbox': deltas.sum()}
        if is_iou_aware:  # MMDetection's implementation causes a host sync
            ious = F.pad(bbox_overlaps(bbox_preds.detach(), gt_bboxes, is_aligned=True), neg_padding)
            one_hot_labels = labels[:, None] == torch.arange(num_classes, device=labels.device)
            cls_losses = compute_quality_focal_loss(logits, one_hot_labels * ious[:, None], self.cls.beta).sum(1)
            losses['cls'] = self.cls.loss_weight * (cls_losses * label_weights).sum() / avg_factor
        elif len(logits):
            losses['cls'] = self.cls(logits, labels, label_weights, avg_factor=avg_factor)
        if len(deltas):
            # The weights are applied here, since passing them to an IoU loss also causes a host sync.
            if self.reg_decoded_bbox:
                bbox_losses = self.bbox(bbox_preds, gt_bboxes, reduction_override='none')
            else:
                bbox_losses = self.bbox(deltas, self.bbox_coder.encode(anchors, gt_bboxes), reduction_override='none')
            losses['bbox'] = (bbox_losses.view(len(deltas), -1).sum(1) * weights).sum() / avg_factor
        return losses


def _build_loss(config: Config | None, default_config: Config) -> nn.Module:
    """A `config` of another `type` replaces `default_config`. Any other updates it."""
    if get_type_name(config) in ('', get_type_name(default_config)):
        config = {**default_config, **(config or {})}
    return MMDET_MODELS.build(config)
