"""Task-aligned location targets, after TOOD: a head's own predictions choose each gt box's cells, across levels.

A level that follows the area alone gives a thin box cells that are further apart than the box is high.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes, compute_iou
from ga_plugin.core.location_targets import LocationTargets, assign_levels
from ga_plugin.core.ops.ragged import select_topk_per_group

# A cell's alignment is its anchor's IoU times this power of its location probability. TOOD's ratio is 1 / 6.
LOCATION_POWER = 0.15


def list_candidate_centers(
    targets: LocationTargets, base_sizes: Tensor, ignore_ratio: float, generate_anchors: Callable[[Tensor], Boxes]
) -> LocationTargets:
    """Return `targets` with every cell of a gt box's ignore regions as a center, and its anchor's IoU as the priority.

    Args:
        targets: The result of `build_location_targets` for `base_sizes`, [L], and `ignore_ratio`.
        generate_anchors: Maps flat cell indices, [K], to their K predicted anchors.
    """
    gt_boxes = targets.gt_boxes
    level_offsets = torch.arange(-1, 2, device=base_sizes.device)
    levels = (assign_levels(gt_boxes, base_sizes)[:, None] + level_offsets).flatten()
    existing_levels = levels.clamp(0, len(base_sizes) - 1)
    region_gt_inds = torch.arange(len(levels), device=levels.device) // len(level_offsets)
    region_boxes = gt_boxes[region_gt_inds].scale(ignore_ratio)
    top_left, bottom_right = region_boxes.to_xyxy().chunk(2, dim=1)
    regions = targets.grid.get_regions(top_left, bottom_right, region_boxes.batch_idx, existing_levels)
    region_inds, flat_inds = replace(
        regions, cell_counts=regions.cell_counts * (levels == existing_levels)
    ).list_cells()

    gt_inds = region_gt_inds[region_inds]
    anchors = generate_anchors(flat_inds)
    ious = compute_iou(anchors.centers - gt_boxes.centers[gt_inds], anchors.sizes, gt_boxes.sizes[gt_inds])
    return _replace_centers(targets, flat_inds, gt_inds, ious)


def select_aligned_centers(candidates: LocationTargets, loc_probs: Tensor, topk: int) -> LocationTargets:
    """Keep each gt box's `topk` best-aligned `candidates` as centers, and make the others negative.

    `candidates` is the result of `list_candidate_centers`, and `loc_probs` is [B * C].
    """
    flat_inds = candidates.center_flat_inds
    gt_inds = candidates.center_gt_inds
    ious = candidates.center_priorities
    assert ious is not None
    topk_inds = select_topk_per_group(ious * loc_probs[flat_inds] ** LOCATION_POWER, gt_inds, topk)
    targets = _replace_centers(candidates, flat_inds[topk_inds], gt_inds[topk_inds], ious[topk_inds])
    return replace(targets, outside_mask=targets.outside_mask | (candidates.center_mask & ~targets.center_mask))


def _replace_centers(targets: LocationTargets, flat_inds: Tensor, gt_inds: Tensor, ious: Tensor) -> LocationTargets:
    center_mask = torch.zeros_like(targets.center_mask).index_fill_(0, flat_inds, True)
    return replace(
        targets, center_mask=center_mask, center_flat_inds=flat_inds, center_gt_inds=gt_inds, center_priorities=ious
    )
