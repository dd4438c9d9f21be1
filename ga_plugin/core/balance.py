"""Loss weights that balance an image's rare box shapes against its common ones."""

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes, compute_iou
from ga_plugin.core.ops.ragged import count_per_group

# Sides are quantized to this many steps per octave, so that the number of distinct shapes is bounded.
STEPS_PER_OCTAVE = 4


def compute_rarity_weights(gt_boxes: Boxes, num_images: int) -> Tensor:
    """Return [G]: the inverse frequency of each gt box's shape in its image.

    Every box of the image counts by its IoU with that box when their centers coincide.
    """
    log_steps = (gt_boxes.sizes.log2() * STEPS_PER_OCTAVE).round()
    shape_keys, shape_inds = (log_steps[:, 0].long() * 2**16 + log_steps[:, 1].long()).unique(return_inverse=True)
    num_shapes = len(shape_keys)
    sizes = log_steps.new_empty(num_shapes, 2).index_copy_(0, shape_inds, (log_steps / STEPS_PER_OCTAVE).exp2())
    counts = count_per_group(gt_boxes.batch_idx * num_shapes + shape_inds, num_images * num_shapes)
    with torch.autocast(sizes.device.type, enabled=False):
        shape_ious = compute_iou(sizes.new_zeros(2), sizes[:, None], sizes)
        frequencies = counts.view(num_images, num_shapes).float() @ shape_ious
    return 1 / frequencies[gt_boxes.batch_idx, shape_inds]


def compute_sample_weights(
    gt_inds: Tensor, gt_boxes: Boxes, gt_weights: Tensor, num_images: int, valid_mask: Tensor | None = None
) -> Tensor:
    """Return [K]: each gt box's weight divided among its positive samples, normalized to a mean of 1 per image.

    Args:
        gt_inds: [K], the gt box of each sample.
        gt_boxes: The G gt boxes.
        gt_weights: [G].
        num_images: B.
        valid_mask: [K]. A sample where it is false gets a weight of zero.
    """
    unit_weights = torch.ones_like(gt_inds, dtype=torch.float32) if valid_mask is None else valid_mask.float()
    batch_idx = gt_boxes.batch_idx[gt_inds]
    weights = unit_weights * gt_weights[gt_inds] / _get_group_sums(unit_weights, gt_inds, len(gt_boxes))
    sample_counts = _get_group_sums(unit_weights, batch_idx, num_images)
    return weights * sample_counts / _get_group_sums(weights, batch_idx, num_images)


def _get_group_sums(values: Tensor, group_inds: Tensor, num_groups: int) -> Tensor:
    """For each of `values`, the sum over its group, clamped so that it can be a divisor."""
    sums = values.new_zeros(num_groups).index_add_(0, group_inds, values)
    return sums[group_inds].clamp(min=torch.finfo(values.dtype).tiny)
