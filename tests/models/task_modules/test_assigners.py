import pytest
import torch
from mmengine.structures import InstanceData
from torchvision.ops import box_iou

from ga_plugin import MaskedRPNAssigner
from ga_plugin.core import matching
from ga_plugin.core.boxes import Boxes
from ga_plugin.errors import InputError
from tests.builders import generate_random_bboxes

GT_INSTANCES = InstanceData(bboxes=torch.tensor([[0.0, 0, 10, 10]]), labels=torch.tensor([3]))
# IoU 1, 0.5, 0.4, 0 and 0.
ANCHORS = InstanceData(
    priors=torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 4], [50, 50, 60, 60], [70, 70, 80, 80]])
)


def test_assignment_equals_hand_computed_values():
    result = MaskedRPNAssigner().assign(ANCHORS, GT_INSTANCES)
    assert result.gt_inds.tolist() == [1, -1, -1, 0, 0]
    assert result.labels.tolist() == [3, -1, -1, -1, -1]


def test_masked_anchors_are_ignored_and_the_best_unmasked_anchor_is_a_low_quality_match():
    mask = torch.tensor([False, True, True, False, True])
    assert MaskedRPNAssigner().assign(ANCHORS, GT_INSTANCES, mask=mask).gt_inds.tolist() == [-1, 1, -1, -1, 0]
    assert MaskedRPNAssigner().assign(ANCHORS, GT_INSTANCES[:0], mask=mask).gt_inds.tolist() == [-1, 0, 0, -1, 0]
    assert MaskedRPNAssigner().assign(ANCHORS, GT_INSTANCES, mask=mask & False).gt_inds.tolist() == [-1] * 5


@pytest.mark.parametrize('thresholds', [(0.7, 0.3, 0.3), (0.5, 0.4, 0.0), (0.6, 0.6, 0.6)])
def test_matching_nearby_pairs_equals_exhaustive_matching(seed, thresholds, monkeypatch):
    monkeypatch.setattr(matching, 'MAX_PAIRS', 5000)
    anchors = [generate_random_bboxes(count, 300, 400, min_size=6) - 20 for count in (700, 500)]
    boxes = [generate_random_bboxes(count, 300, 400, min_size=4) for count in (40, 25)]
    matches = MaskedRPNAssigner(*thresholds).match(Boxes.from_xyxy_list(anchors), Boxes.from_xyxy_list(boxes))

    ious = torch.block_diag(
        *(
            box_iou(image_anchors.double(), gt_bboxes.double())
            for image_anchors, gt_bboxes in zip(anchors, boxes, strict=True)
        )
    )
    low_quality_matches = (ious == ious.amax(0)) & (ious >= thresholds[2]) & (ious > 0)
    pos_mask = low_quality_matches.any(1) | (ious.amax(1) >= thresholds[0])
    assert pos_mask.any()
    assert torch.equal(matches.pos_mask, pos_mask)
    assert torch.equal(matches.neg_mask, ~pos_mask & (ious.amax(1) < thresholds[1]))
    gt_inds = torch.where(low_quality_matches.any(1), (ious * low_quality_matches).argmax(1), ious.argmax(1))
    assert torch.equal(matches.gt_inds[pos_mask], gt_inds[pos_mask])


def test_a_neg_iou_thr_range_is_rejected():
    with pytest.raises(InputError, match='must be a number'):
        MaskedRPNAssigner(neg_iou_thr=(0.3, 0.7))
