"""Cover a large image with overlapping tiles, and merge the tiles' detections."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

MIN_OVERLAP = 0.25  # relative to a tile's side
SCALE_STEP = 3  # each coarser scale has tiles with this many times the side
MAX_OBJECT_RATIO = 0.5  # an object larger than this fraction of a tile's side is also detected at the next scale
BORDER_MARGIN = 0.015  # relative to a tile's side: a box that ends this near an inner border counts as truncated
DUPLICATE_IOU_THR = 0.5
TRUNCATED_PRIORITY = 0.5  # a factor on the score, so that a complete detection ranks above truncated ones


class Tile(NamedTuple):
    """A crop of an image, in pixels."""

    x1: int
    y1: int
    x2: int
    y2: int
    side: int  # before clipping to the image
    min_object_size: float  # the longer side of the smallest object that is detected at this scale


class MergedDetection(NamedTuple):
    """One object."""

    bbox: list[float]
    score: float
    member_inds: list[int]  # its detections, as indices into the concatenation of all tiles' detections


def compute_tiles(width: int, height: int, side: int) -> list[Tile]:
    """Return tiles of `side` pixels for an image of `width` x `height`, then coarser ones up to the full image."""
    tiles = []
    min_object_size = 0.0
    while True:
        tiles += [
            Tile(x, y, min(x + side, width), min(y + side, height), side, min_object_size)
            for y in _compute_offsets(height, side)
            for x in _compute_offsets(width, side)
        ]
        if side >= max(width, height):
            return tiles
        min_object_size = MAX_OBJECT_RATIO * side
        side = min(SCALE_STEP * side, max(width, height))


def _compute_offsets(length: int, side: int) -> list[int]:
    step_count = math.ceil(max(0, length - side) / (side * (1 - MIN_OVERLAP)))
    return [round(step * (length - side) / max(1, step_count)) for step in range(step_count + 1)]


def merge_tile_detections(tiles: Sequence[Tile], tile_detections: Sequence[Tensor]) -> list[MergedDetection]:
    """Return one entry per object, by descending score.

    Two detections of one class are duplicates if they overlap within the intersection of their tiles.

    Args:
        tiles: The result of `compute_tiles`.
        tile_detections: For each tile, [N, 6] of (x1, y1, x2, y2) in image pixels, score and label.
    """
    detections = torch.cat(list(tile_detections))
    bboxes = detections[:, :4]
    tile_fields = torch.tensor(tiles, dtype=torch.float32)
    tile_inds = torch.repeat_interleave(torch.tensor([len(rows) for rows in tile_detections]))
    borders = tile_fields[tile_inds, :4]
    sides = tile_fields[tile_inds, 4:5]
    min_object_sizes = tile_fields[tile_inds, 5]
    is_inner_border = borders != torch.cat([torch.zeros(2), tile_fields[:, 2:4].amax(0)])
    is_truncated = is_inner_border & ((bboxes - borders).abs() <= BORDER_MARGIN * sides)  # [N, 4], per edge
    sizes = bboxes[:, 2:] - bboxes[:, :2]
    # The adjacent tile contains all of such a box, and more of its object.
    is_fragment = (is_truncated & (sizes.repeat(1, 2) < (MIN_OVERLAP - 2 * BORDER_MARGIN) * sides)).any(1)
    valid_inds = (~is_fragment & (sizes.amax(1) >= min_object_sizes)).nonzero()[:, 0]

    inds_per_tile = valid_inds.split(tile_inds[valid_inds].bincount(minlength=len(tiles)).tolist())
    duplicates = _find_duplicates(detections, inds_per_tile, tile_fields[:, :4])
    priorities = detections[:, 4] * torch.where(is_truncated.any(1), TRUNCATED_PRIORITY, 1)
    order = valid_inds[priorities[valid_inds].argsort(descending=True)].tolist()
    bbox_list = bboxes.tolist()
    scores = detections[:, 4].tolist()
    truncated_edges = is_truncated.tolist()
    merged = [
        MergedDetection(
            bbox=_merge_bboxes([bbox_list[index] for index in member_inds], truncated_edges[member_inds[0]]),
            score=max(scores[index] for index in member_inds),
            member_inds=member_inds,
        )
        for member_inds in _group_duplicates(order, duplicates, scores, truncated_edges, tile_inds.tolist())
    ]
    return sorted(merged, key=lambda detection: -detection.score)


def _find_duplicates(detections: Tensor, inds_per_tile: Sequence[Tensor], tile_bboxes: Tensor) -> dict[int, list[int]]:
    """Return an adjacency list. Only overlapping tiles are compared, so the cost is linear in the image's area."""
    duplicates = defaultdict(list)
    for tile_index, (tile_bbox, inds1) in enumerate(zip(tile_bboxes, inds_per_tile, strict=True)):
        if not len(inds1):
            continue
        top_left = torch.maximum(tile_bbox[:2], tile_bboxes[:tile_index, :2])
        bottom_right = torch.minimum(tile_bbox[2:], tile_bboxes[:tile_index, 2:])
        for other_index in (bottom_right > top_left).all(1).nonzero()[:, 0].tolist():
            inds2 = inds_per_tile[other_index]
            bounds = top_left[other_index].repeat(2), bottom_right[other_index].repeat(2)
            ious = box_iou(detections[inds1, :4].clamp(*bounds), detections[inds2, :4].clamp(*bounds))
            is_duplicate = (ious >= DUPLICATE_IOU_THR) & (detections[inds1, 5, None] == detections[inds2, 5])
            rows, columns = is_duplicate.nonzero().unbind(1)
            for index1, index2 in zip(inds1[rows].tolist(), inds2[columns].tolist(), strict=True):
                duplicates[index1].append(index2)
                duplicates[index2].append(index1)
    return duplicates


def _group_duplicates(
    order: list[int],
    duplicates: dict[int, list[int]],
    scores: list[float],
    truncated_edges: list[list[bool]],
    tile_inds: list[int],
) -> list[list[int]]:
    """Group greedily in `order`, with at most one detection per tile in a group. A group starts with its root."""
    groups = []
    grouped_inds: set[int] = set()
    for root in order:
        if root in grouped_inds:
            continue
        member_inds = [root]
        member_tiles = {tile_inds[root]}
        grouped_inds.add(root)
        # A breadth-first search, because the fragments of a long object are connected only through their neighbors.
        for member in member_inds:
            if member == root or (any(truncated_edges[root]) and any(truncated_edges[member])):
                for neighbor in sorted(duplicates[member], key=lambda index: -scores[index]):
                    if neighbor not in grouped_inds and tile_inds[neighbor] not in member_tiles:
                        member_inds.append(neighbor)
                        member_tiles.add(tile_inds[neighbor])
                        grouped_inds.add(neighbor)
        groups.append(member_inds)
    return groups


def _merge_bboxes(bboxes: list[list[float]], truncated_edges: list[bool]) -> list[float]:
    """Return the first box, with each of its `truncated_edges` replaced by the outermost edge in `bboxes`."""
    x1, y1, x2, y2 = zip(*bboxes, strict=True)
    outermost = min(x1), min(y1), max(x2), max(y2)
    return [outermost[edge] if truncated_edges[edge] else bboxes[0][edge] for edge in range(4)]
