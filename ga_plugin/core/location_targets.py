"""The targets of the location branch: center, ignore and outside regions across the pyramid's levels."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ga_plugin.core.balance import compute_sample_weights
from ga_plugin.core.boxes import Boxes, compute_iou
from ga_plugin.core.grid import PyramidGrid
from ga_plugin.core.matching import RunningArgmax


@dataclass(frozen=True)
class LocationTargets:
    """The location labels of a batch. A cell that is in neither mask is ignored."""

    center_mask: Tensor  # [B * C]: the positives
    outside_mask: Tensor  # [B * C]: the negatives
    center_flat_inds: Tensor  # [P]: the cells of every center region; a cell repeats where regions overlap
    center_gt_inds: Tensor  # [P]: the gt box of each of those
    grid: PyramidGrid
    gt_boxes: Boxes
    center_priorities: Tensor | None = None  # [P]: decides between the gt boxes of one cell

    @cached_property
    def assigned_gt_inds(self) -> Tensor:
        """[B * C]: each center cell's gt box of highest priority, by default the nearest relative to its size."""
        priorities = self.center_priorities
        if priorities is None:
            gt_boxes = self.gt_boxes[self.center_gt_inds]
            center_offsets = self.grid.get_cells(self.center_flat_inds).centers - gt_boxes.centers
            priorities = compute_iou(center_offsets, gt_boxes.sizes, gt_boxes.sizes)
        argmax = RunningArgmax(self.grid.total_cells, self.center_mask.device)
        argmax.update(self.center_flat_inds, self.center_gt_inds, priorities)
        return argmax.gt_inds

    def compute_center_weights(self, gt_weights: Tensor) -> Tensor:
        """Return [B * C]: `gt_weights`, [G], divided among each gt box's center cells, and zero elsewhere."""
        is_assigned = self.assigned_gt_inds[self.center_flat_inds] == self.center_gt_inds
        weights = compute_sample_weights(
            self.center_gt_inds, self.gt_boxes, gt_weights, self.grid.num_images, is_assigned
        )
        return weights.new_zeros(self.grid.total_cells).index_add_(0, self.center_flat_inds, weights)

    def compute_covered_mask(self, loc_mask: Tensor) -> Tensor:
        """Return [G]: true for each gt box whose center region has a cell in `loc_mask`, [B * C]."""
        cell_counts = loc_mask.new_zeros(len(self.gt_boxes), dtype=torch.float32)
        return cell_counts.index_add_(0, self.center_gt_inds, loc_mask[self.center_flat_inds].float()) > 0

    def compute_coverage(self, loc_mask: Tensor) -> Tensor:
        """Return the fraction of the gt boxes that `loc_mask` covers, or 1 if there are none."""
        return 1 - (~self.compute_covered_mask(loc_mask)).sum() / max(len(self.gt_boxes), 1)


def assign_levels(gt_boxes: Boxes, base_sizes: Tensor) -> Tensor:
    """Return [G]: the level whose base anchor size, in `base_sizes` of [L], is nearest on a log scale."""
    return torch.bucketize(gt_boxes.sizes.prod(1), base_sizes[:-1] * base_sizes[1:], right=True)


def build_location_targets(
    grid: PyramidGrid,
    gt_boxes: Boxes,
    base_sizes: Tensor,
    center_ratio: float,
    ignore_ratio: float,
    ignored_boxes: Boxes | None = None,
) -> LocationTargets:
    """Label each cell. Where regions overlap, center takes precedence over ignore, and ignore over outside.

    Args:
        grid: The batch's cells. Those on padding are ignored.
        gt_boxes: The G gt boxes.
        base_sizes: [L], the side of each level's base anchor.
        center_ratio: A gt box scaled by this is its center region, on its assigned level.
        ignore_ratio: A gt box scaled by this is its ignore region, on that level and the two adjacent ones.
        ignored_boxes: These are ignore regions on every level.
    """
    gt_levels = assign_levels(gt_boxes, base_sizes)
    max_level = len(base_sizes) - 1
    # All regions are listed in one call. The center regions come first, so their index is that of their gt box.
    region_boxes = [gt_boxes.scale(center_ratio)]
    region_levels = [gt_levels]
    for level_offset in (-1, 0, 1):
        region_boxes.append(gt_boxes.scale(ignore_ratio))
        region_levels.append((gt_levels + level_offset).clamp(0, max_level))
    if ignored_boxes:
        for level in range(max_level + 1):
            region_boxes.append(ignored_boxes)
            region_levels.append(torch.full_like(ignored_boxes.batch_idx, level))
    boxes = Boxes.cat(*region_boxes)
    top_left, bottom_right = boxes.to_xyxy().chunk(2, dim=1)
    regions = grid.get_regions(top_left, bottom_right, boxes.batch_idx, torch.cat(region_levels))

    # One host sync reads both counts.
    cell_counts = regions.cell_counts
    center_count, total_count = torch.stack([cell_counts[: len(gt_boxes)].sum(), cell_counts.sum()]).tolist()
    region_inds, flat_inds = regions.list_cells(total_count)
    center_flat_inds = flat_inds[:center_count]
    outside_mask = grid.compute_valid_mask().flatten().index_fill(0, flat_inds, False)
    center_mask = torch.zeros_like(outside_mask).index_fill_(0, center_flat_inds, True)
    return LocationTargets(center_mask, outside_mask, center_flat_inds, region_inds[:center_count], grid, gt_boxes)
