import pytest
import torch
from torchvision.ops import box_iou

from ga_plugin.core.aligned_targets import LOCATION_POWER, list_candidate_centers, select_aligned_centers
from ga_plugin.core.boxes import Boxes
from ga_plugin.core.location_targets import assign_levels, build_location_targets
from tests.builders import STRIDES, build_pyramid_grid, generate_random_bboxes

BASE_SIZES = 8.0 * torch.tensor(STRIDES)
HEIGHT, WIDTH = 128, 320


def build_aligned_targets(bboxes_per_image, generate_sizes, generate_probs, topk):
    """Both functions take the cell count. Return the cells, their anchors and probabilities, and the targets."""
    grid = build_pyramid_grid(HEIGHT, WIDTH, len(bboxes_per_image))
    cells = grid.get_cells(torch.arange(grid.total_cells))
    anchors = Boxes(cells.centers, generate_sizes(grid.total_cells), cells.batch_idx)
    targets = build_location_targets(grid, Boxes.from_xyxy_list(bboxes_per_image), BASE_SIZES, 0.2, 0.5)
    candidates = list_candidate_centers(targets, BASE_SIZES, 0.5, anchors.__getitem__)
    probs = generate_probs(grid.total_cells)
    return cells, anchors, probs, select_aligned_centers(candidates, probs, topk)


def test_a_thin_line_between_two_rows_of_its_level_moves_to_the_finer_level():
    line = torch.tensor([[20.0, 47, 320, 57]])  # its center, y = 52, is 4 pixels from the rows of stride 8
    assert assign_levels(Boxes.from_xyxy_list([line]), BASE_SIZES).item() == 1
    cells, *_, targets = build_aligned_targets([line], lambda n: torch.tensor([300.0, 10]).expand(n, 2), torch.ones, 2)
    assert cells.centers[targets.center_mask].tolist() == [[168, 52], [172, 52]]
    assert cells.level[targets.center_mask].tolist() == [0, 0]
    assert torch.equal(targets.outside_mask, ~targets.center_mask)


@pytest.mark.parametrize('box_counts', [(7, 0, 3), (0,)])
def test_the_centers_match_a_dense_reference(seed, box_counts):
    bboxes_per_image = [generate_random_bboxes(count, HEIGHT, WIDTH) for count in box_counts]
    cells, anchors, probs, targets = build_aligned_targets(
        bboxes_per_image, lambda count: 8 + 200 * torch.rand(count, 2), torch.rand, topk=4
    )
    gt_boxes = targets.gt_boxes
    ious = box_iou(gt_boxes.to_xyxy(), anchors.to_xyxy())
    strides = torch.tensor(STRIDES)[cells.level, None]
    last_positions = (torch.tensor([WIDTH, HEIGHT]) - 1) // strides
    is_center = torch.zeros_like(ious, dtype=torch.bool)
    for index, level in enumerate(assign_levels(gt_boxes, BASE_SIZES)):
        start, end = (
            ((gt_boxes.centers[index] + sign * gt_boxes.sizes[index] / 4) / strides).round().minimum(last_positions)
            for sign in (-1, 1)
        )
        is_candidate = ((cells.position >= start) & (cells.position <= end)).all(1)
        is_candidate &= ((cells.level - level).abs() <= 1) & (cells.batch_idx == gt_boxes.batch_idx[index])
        alignments = torch.where(is_candidate, ious[index] * probs**LOCATION_POWER, -1)
        is_center[index, alignments.topk(4).indices] = True
        is_center[index] &= is_candidate
    assert torch.equal(targets.center_mask, is_center.any(0))
    assert torch.equal(targets.outside_mask, ~is_center.any(0))
    for cell in targets.center_mask.nonzero()[:, 0]:
        assert targets.assigned_gt_inds[cell] == torch.where(is_center[:, cell], ious[:, cell], -1).argmax()
