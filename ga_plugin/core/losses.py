"""The location, score and shape losses, without reduction."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from ga_plugin.core.location_targets import LocationTargets


def compute_location_loss(
    logits: Tensor,
    targets: LocationTargets,
    center_weights: Tensor | None,
    alpha: float,
    gamma: float,
    outside_weight: float,
) -> Tensor:
    """Return [B * C]: the focal loss of `logits`, with center cells as positives and outside cells as negatives.

    The positives are weighted by `center_weights`, [B * C], or by 1, and the negatives by `outside_weight`.
    """
    positive_weights = targets.center_mask if center_weights is None else center_weights
    weights = outside_weight * targets.outside_mask.float() + positive_weights
    return sigmoid_focal_loss(logits, targets.center_mask.float(), alpha, gamma) * weights


def compute_quality_focal_loss(logits: Tensor, qualities: Tensor, beta: float) -> Tensor:
    """Return the cross-entropy against `qualities` in [0, 1], times the error to the power `beta` (Li et al., 2020)."""
    losses = F.binary_cross_entropy_with_logits(logits, qualities, reduction='none')
    return losses * (qualities - logits.sigmoid()).abs() ** beta if beta else losses


def compute_bounded_iou_loss(sizes: Tensor, target_sizes: Tensor, beta: float) -> Tensor:
    """Return [K, 2]: the smooth L1 of one minus the highest IoU that each width and each height in `sizes` allows."""
    iou_bounds = torch.minimum(sizes, target_sizes) / torch.maximum(sizes, target_sizes)
    return F.smooth_l1_loss(iou_bounds, torch.ones_like(iou_bounds), beta=beta, reduction='none')
