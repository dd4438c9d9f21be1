"""The targets of the shape branch: which gt box's size each cell should predict.

A cell's vIoU with a gt box is the highest IoU of the sliding-window shapes centered on that cell.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes, compute_iou, compute_max_center_distance
from ga_plugin.core.grid import PyramidGrid
from ga_plugin.core.location_targets import LocationTargets
from ga_plugin.core.matching import MatcherConfig, PairOverlaps, match_pairs
from ga_plugin.core.sampling import BalancedSampler

# A gt box pairs with a few hundred cells at most, so a chunk takes tens of megabytes.
BOXES_PER_CHUNK = 1024


@dataclass(frozen=True)
class ShapeTargets:
    """The sampled cells of the shape loss."""

    flat_inds: Tensor  # [K]
    gt_inds: Tensor  # [K]: the gt box whose (w, h) each cell should predict


def build_shape_targets(
    grid: PyramidGrid,
    gt_boxes: Boxes,
    approx_sizes: Tensor,
    config: MatcherConfig,
    sampler: BalancedSampler,
    loc_targets: LocationTargets | None = None,
) -> ShapeTargets:
    """Match the cells to `gt_boxes` by vIoU, and sample the positives.

    Args:
        grid: The batch's cells.
        gt_boxes: The G gt boxes.
        approx_sizes: [L, A, 2], the sliding-window shapes that approximate the vIoU.
        config: The vIoU thresholds.
        sampler: It limits the positives per image.
        loc_targets: If given, every center cell is also positive for its gt box. A very thin or very small box, which
            none of `approx_sizes` overlaps enough, has no other positive.
    """
    matches = match_pairs(_iter_viou_pairs(grid, gt_boxes, approx_sizes, config), grid.total_cells, gt_boxes, config)
    if loc_targets is not None:
        gt_inds = torch.where(loc_targets.center_mask, loc_targets.assigned_gt_inds, matches.gt_inds)
        matches = replace(matches, pos_mask=matches.pos_mask | loc_targets.center_mask, gt_inds=gt_inds)
    pos_inds = matches.pos_mask.nonzero()[:, 0]
    flat_inds = pos_inds[sampler.sample_positives(pos_inds // grid.cells_per_image, matches.gt_inds[pos_inds])]
    return ShapeTargets(flat_inds, matches.gt_inds[flat_inds])


def _iter_viou_pairs(
    grid: PyramidGrid, gt_boxes: Boxes, approx_sizes: Tensor, config: MatcherConfig
) -> Iterator[PairOverlaps]:
    """Yield every (cell, gt box) pair that can be positive."""
    num_levels = len(approx_sizes)
    levels = torch.arange(num_levels, device=approx_sizes.device)
    for start in range(0, len(gt_boxes), BOXES_PER_CHUNK):
        chunk = gt_boxes[start : start + BOXES_PER_CHUNK]
        centers = chunk.centers[:, None]
        sizes = chunk.sizes[:, None]
        # vIoU never increases with distance, so a level's best cell is the one nearest to the gt box's center.
        nearest_centers = grid.find_nearest_position(centers, chunk.batch_idx[:, None], levels) * grid.strides[:, None]
        level_max_vious = _compute_viou(nearest_centers - centers, approx_sizes, sizes)  # [G, L]
        min_vious = level_max_vious.amax(1, keepdim=True).clamp(min=config.min_pos_iou).clamp(max=config.pos_iou_thr)
        can_match = ((level_max_vious >= min_vious) & (level_max_vious > 0)).flatten()

        radius = compute_max_center_distance(sizes, approx_sizes.amax(1), min_vious[..., None])  # [G, L, 2]
        regions = grid.get_regions(
            top_left=(centers - radius).flatten(0, 1),
            bottom_right=(centers + radius).flatten(0, 1),
            batch_idx=chunk.batch_idx.repeat_interleave(num_levels),
            level=levels.repeat(len(chunk)),
        )
        region_inds, flat_inds = replace(regions, cell_counts=regions.cell_counts * can_match).list_cells()
        gt_inds = region_inds // num_levels
        center_offsets = grid.get_cells(flat_inds).centers - chunk.centers[gt_inds]
        vious = _compute_viou(center_offsets, approx_sizes[region_inds % num_levels], chunk.sizes[gt_inds])
        yield PairOverlaps(flat_inds, start + gt_inds, vious)


def _compute_viou(center_offsets: Tensor, approx_sizes: Tensor, gt_sizes: Tensor) -> Tensor:
    return compute_iou(center_offsets[..., None, :], approx_sizes, gt_sizes[..., None, :]).amax(-1)
