import math

import pytest
import torch
from mmdet.models.losses import QualityFocalLoss

from ga_plugin.core.location_targets import LocationTargets
from ga_plugin.core.losses import compute_bounded_iou_loss, compute_location_loss, compute_quality_focal_loss


def test_bounded_iou_loss_equals_hand_computed_values():
    # The bounds are 0.5, 0.9, 1 and 0.25. One minus each, through smooth L1 with beta 0.2:
    loss = compute_bounded_iou_loss(torch.tensor([[10.0, 90], [7, 80]]), torch.tensor([[20.0, 100], [7, 20]]), beta=0.2)
    torch.testing.assert_close(loss, torch.tensor([[0.5 - 0.1, 0.5 * 0.1**2 / 0.2], [0, 0.75 - 0.1]]))


@pytest.mark.parametrize('weight', [0.1, 1])
def test_location_loss_and_gradient_sign_for_center_outside_and_ignored_cells(weight):
    logits = torch.zeros(3, requires_grad=True)
    center_mask, outside_mask = torch.tensor([[True, False, False], [False, True, False]])
    targets = LocationTargets(center_mask, outside_mask, None, None, None, None)
    losses = compute_location_loss(logits, targets, torch.tensor([3.0, 0, 0]), 0.25, 2, outside_weight=weight)
    assert losses.tolist() == pytest.approx([3 * 0.25 * 0.5**2 * math.log(2), weight * 0.75 * 0.5**2 * math.log(2), 0])
    losses.sum().backward()
    assert logits.grad.sign().tolist() == [-1, 1, 0]


@pytest.mark.parametrize('beta', [0, 2])
def test_quality_focal_loss_equals_that_of_mmdetection(seed, beta):
    logits = torch.randn(20, 3)
    labels = torch.randint(4, (20,))
    ious = torch.rand(20)
    qualities = torch.nn.functional.one_hot(labels, 4)[:, :3] * ious[:, None]
    expected = QualityFocalLoss(beta=beta, reduction='none')(logits, (labels, ious))
    torch.testing.assert_close(compute_quality_focal_loss(logits, qualities, beta).sum(1), expected)
