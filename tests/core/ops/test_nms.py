import torch
from torchvision.ops import batched_nms, box_iou

from ga_plugin.core.ops.nms import compute_batched_nms_mask, compute_nms_mask_with_offsets, compute_static_nms_mask
from tests.builders import generate_random_bboxes


def test_both_implementations_equal_torchvision(seed):
    bboxes = generate_random_bboxes(2000, 100, 100, min_size=30)
    scores = torch.rand(2000)
    group_ids = torch.randint(70, (2000,))
    expected = batched_nms(bboxes.double(), scores.double(), group_ids, 0.5).sort().values
    assert 0 < len(expected) < 1000
    for compute_mask in (compute_batched_nms_mask, compute_nms_mask_with_offsets):
        assert torch.equal(compute_mask(bboxes, scores, group_ids, 0.5).nonzero()[:, 0], expected)
        assert len(compute_mask(bboxes[:0], scores[:0], group_ids[:0], 0.5)) == 0


def test_static_nms_equals_torchvision_over_several_blocks(seed):
    bboxes = generate_random_bboxes(2400, 100, 100, min_size=30).view(2, -1, 4)
    group_inds = torch.randint(20, (2, 1200))
    valid_mask = torch.rand(2, 1200) < 0.8
    keep_masks = compute_static_nms_mask(bboxes, group_inds, valid_mask, 0.5)
    for image_bboxes, groups, mask, keep_mask in zip(bboxes, group_inds, valid_mask, keep_masks, strict=True):
        inds = mask.nonzero()[:, 0]
        expected = inds[batched_nms(image_bboxes[inds].double(), -inds.double(), groups[inds], 0.5)]
        assert 0 < len(expected) < len(inds) / 2
        assert torch.equal(keep_mask.nonzero()[:, 0], expected)
    max_kept = int(keep_masks[:, :1100].sum(1).min())
    limited_masks = compute_static_nms_mask(bboxes, group_inds, valid_mask, 0.5, max_kept)
    for limited_mask, keep_mask in zip(limited_masks, keep_masks, strict=True):
        assert torch.equal(limited_mask.nonzero()[:max_kept], keep_mask.nonzero()[:max_kept])


def test_static_nms_keeps_no_overlap_in_a_chain_that_is_longer_than_its_rounds():
    bboxes = torch.tensor([0.0, 0, 10, 10]) + torch.arange(40)[:, None] * torch.tensor([2, 0, 2, 0])
    keep_mask = compute_static_nms_mask(bboxes[None], torch.zeros(1, 40), torch.ones(1, 40, dtype=torch.bool), 0.5)[0]
    assert keep_mask[:16].tolist() == [True, False] * 8
    assert box_iou(bboxes[keep_mask], bboxes[keep_mask]).triu(1).max() <= 0.5
