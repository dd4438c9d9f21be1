import torch

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.grid import PyramidGrid
from ga_plugin.core.location_targets import assign_levels, build_location_targets
from tests.builders import STRIDES, build_pyramid_grid, generate_pyramid, generate_random_bboxes

BASE_SIZES = 8 * torch.tensor(STRIDES, dtype=torch.float32)


def build_targets(grid, *bboxes_per_image):
    boxes = Boxes.from_xyxy_list([torch.as_tensor(bboxes).reshape(-1, 4) for bboxes in bboxes_per_image])
    return build_location_targets(grid, boxes, BASE_SIZES, center_ratio=0.2, ignore_ratio=0.5)


def get_masked_cells(grid, mask):
    cells = grid.get_cells(mask.nonzero()[:, 0])
    return {(level, x, y) for level, (x, y) in zip(cells.level.tolist(), cells.position.tolist(), strict=True)}


def make_cell_block(level, x_range, y_range):
    return {(level, x, y) for x in range(x_range[0], x_range[1] + 1) for y in range(y_range[0], y_range[1] + 1)}


def test_regions_on_three_levels_equal_hand_computed_values():
    # An 80x56 box at (98, 65) is on stride 8. Center region: x 90..106, y 59.4..70.6. Ignore: x 78..118, y 51..79.
    grid = build_pyramid_grid(256, 256)
    targets = build_targets(grid, [58, 37, 138, 93])
    center_cells = make_cell_block(1, (11, 13), (7, 9))
    ignored_cells = (
        make_cell_block(0, (20, 30), (13, 20))
        | make_cell_block(1, (10, 15), (6, 10))
        | make_cell_block(2, (5, 7), (3, 5))
    )
    assert get_masked_cells(grid, targets.center_mask) == center_cells
    assert get_masked_cells(grid, ~targets.center_mask & ~targets.outside_mask) == ignored_cells - center_cells


def test_center_region_overrides_the_ignore_region_of_another_box_in_either_order():
    grid = build_pyramid_grid(256, 256)
    large_bbox = [58, 37, 138, 93]
    small_bbox = [82, 58, 94, 70]
    for boxes in ([large_bbox, small_bbox], [small_bbox, large_bbox]):
        assert (0, 22, 16) in get_masked_cells(grid, build_targets(grid, boxes).center_mask)


def test_levels_change_at_half_octaves_and_are_clamped():
    sides = torch.tensor([1, 45, 46, 90, 91, 362, 363, 5000.0])
    boxes = Boxes(torch.zeros(8, 2), sides[:, None].repeat(1, 2), torch.zeros(8, dtype=torch.long))
    assert assign_levels(boxes, BASE_SIZES).tolist() == [0, 0, 1, 1, 2, 3, 4, 4]


def test_every_box_has_a_center_cell_on_its_own_image_and_padding_is_ignored(seed):
    grid = PyramidGrid(generate_pyramid(128, 160, batch_size=3), STRIDES, [(128, 160), (128, 160), (50, 70)])
    targets = build_targets(grid, generate_random_bboxes(20, 128, 160), [], generate_random_bboxes(5, 50, 70))
    assert set(targets.center_gt_inds.tolist()) == set(range(25))
    assert torch.equal(grid.get_cells(targets.center_flat_inds).batch_idx, (targets.center_gt_inds >= 20) * 2)
    assert targets.outside_mask.view(3, -1)[1].all()
    labeled_cells = grid.get_cells((targets.center_mask | targets.outside_mask).nonzero()[:, 0])
    assert (labeled_cells.centers[labeled_cells.batch_idx == 2] < torch.tensor([70, 50])).all()


def test_coverage_counts_boxes_and_not_cells():
    boxes = Boxes.from_xyxy_list([torch.tensor([[0.0, 0, 40, 40], [60, 60, 100, 100]])])
    targets = build_location_targets(
        build_pyramid_grid(128, 128), boxes, torch.tensor([32.0, 64, 128, 256, 512]), 0.2, 0.5
    )
    loc_mask = torch.zeros_like(targets.center_mask)
    loc_mask[[5 * 32 + 5, 5 * 32 + 6, 0]] = True  # two cells at the first box's center, and a corner
    assert targets.compute_coverage(loc_mask) == 0.5
