import pytest
import torch
from torchvision.ops import clip_boxes_to_image, nms

from ga_plugin.core.postprocess import DetectionBatch, PostprocessConfig, filter_proposals
from tests.builders import build_pyramid_grid, generate_random_bboxes


def build_candidates(bboxes, num_levels=1):
    """Return `bboxes`, [B, K, 4], with random scores and levels."""
    shape = bboxes.shape[:2]
    return DetectionBatch(
        bboxes, torch.rand(shape), torch.randint(num_levels, shape), torch.ones(shape, dtype=torch.bool)
    )


@pytest.mark.parametrize(
    ('nms_pre', 'max_per_img'), [(1000, 50), (60, 50), (20, 150)], ids=['max_per_img', 'both', 'nms_pre']
)
def test_equals_a_loop_over_images_and_levels(seed, nms_pre, max_per_img):
    candidates = build_candidates(generate_random_bboxes(1350, 120, 120, min_size=20).view(3, -1, 4) - 20, num_levels=5)
    candidates = candidates.restrict(torch.rand(3, 450) < torch.tensor([[1], [0], [0.5]]))  # image 1 has no box
    config = PostprocessConfig(nms_pre, 0.5, 4, max_per_img)
    proposals = filter_proposals(build_pyramid_grid(80, 90, batch_size=3), candidates, config)

    row_count = min(max_per_img, 5 * nms_pre)
    assert proposals.scores.shape == (3, row_count)
    for index, (bboxes, scores, levels, valid_mask) in enumerate(zip(*vars(candidates).values(), strict=True)):
        bboxes = clip_boxes_to_image(bboxes, (80, 90))
        expected_inds = []
        for level in range(5):
            inds = (valid_mask & (levels == level)).nonzero()[:, 0]
            inds = inds[scores[inds].argsort(descending=True)[:nms_pre]]
            inds = inds[(bboxes[inds, 2:] - bboxes[inds, :2]).amin(1) > 4]
            expected_inds += inds[nms(bboxes[inds], scores[inds], 0.5)].tolist()
        expected_inds = sorted(expected_inds, key=lambda box_index: -scores[box_index])[:max_per_img]
        count = len(expected_inds)
        assert (count > 0) == (index != 1)
        assert torch.equal(proposals.valid_mask[index], torch.arange(row_count) < count)
        assert torch.equal(proposals.bboxes[index, :count], bboxes[expected_inds])
        assert torch.equal(proposals.scores[index, :count], scores[expected_inds])


def test_max_per_img_of_minus_one_keeps_all_boxes_after_nms():
    bboxes = generate_random_bboxes(200, 80, 90)
    candidates = build_candidates(bboxes[None])
    proposals = filter_proposals(build_pyramid_grid(80, 90), candidates, PostprocessConfig(-1, 0.5, -1, -1))
    torch.testing.assert_close(proposals.bboxes[proposals.valid_mask], bboxes[nms(bboxes, candidates.scores[0], 0.5)])
