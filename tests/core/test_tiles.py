import pytest
import torch
from torchvision.ops import box_iou

from ga_plugin.core.tiles import MIN_OVERLAP, Tile, compute_tiles, merge_tile_detections


def detect_in_tile(tile, boxes):
    """Return `boxes` clipped to `tile`, as rows with a random score and a distinct label for each box."""
    clipped_boxes = boxes.clamp(torch.tensor(tile[:2] * 2), torch.tensor(tile[2:4] * 2))
    rows = torch.column_stack([clipped_boxes, 0.5 + torch.rand(len(boxes)) / 2, torch.arange(len(boxes))])
    return rows[(clipped_boxes[:, 2:] - clipped_boxes[:, :2] > 1).all(1)]


def test_tiles_equal_hand_computed_values():
    assert compute_tiles(90, 60, 100) == [Tile(0, 0, 90, 60, 100, 0)]
    tiles = [Tile(x, 0, x + 100, 80, 100, 0) for x in (0, 75, 150)]
    assert compute_tiles(250, 80, 100) == [*tiles, Tile(0, 0, 250, 80, 250, 50)]


def test_every_small_object_is_contained_in_a_tile(seed):
    width, height = torch.randint(64, 2000, (2,)).tolist()
    tiles = torch.tensor([tile[:4] for tile in compute_tiles(width, height, 128) if tile.side == 128])
    top_left = torch.rand(500, 2) * (torch.tensor([width, height]) - MIN_OVERLAP * 128 + 1)
    bottom_right = top_left + MIN_OVERLAP * 128 - 1
    assert ((top_left[:, None] >= tiles[:, :2]) & (bottom_right[:, None] <= tiles[:, 2:])).all(2).any(1).all()


@pytest.mark.parametrize('coarse_tiles_detect', [True, False])
def test_merging_gives_one_complete_box_per_object_of_any_size(seed, coarse_tiles_detect):
    sizes = 8 * 40 ** torch.rand(21, 2)
    top_left = torch.rand(21, 2) * (torch.tensor([900, 700]) - sizes)
    boxes = torch.cat([top_left, top_left + sizes], 1)
    tiles = compute_tiles(900, 700, 128)
    detections_per_tile = [
        detect_in_tile(tile, boxes if coarse_tiles_detect or not tile.min_object_size else boxes[:0]) for tile in tiles
    ]
    merged_bboxes = torch.tensor([detection.bbox for detection in merge_tile_detections(tiles, detections_per_tile)])
    assert len(merged_bboxes) == len(boxes)
    assert box_iou(boxes, merged_bboxes).amax(1).min() > 0.85


def test_detections_of_the_same_tile_or_of_different_classes_are_not_merged():
    tiles = compute_tiles(175, 100, 100)[:2]
    left_detections = torch.tensor([[80, 10, 95, 30, 0.9, 0], [80, 15, 95, 35, 0.8, 0]])
    right_detections = torch.tensor([[80, 10, 95, 30, 0.7, 0], [80, 10, 95, 30, 0.6, 1]])
    assert [
        detection.member_inds for detection in merge_tile_detections(tiles, [left_detections, right_detections])
    ] == [[0, 2], [1], [3]]
    assert merge_tile_detections(tiles, [left_detections[:0], right_detections[:0]]) == []
