"""Regions that are neither foreground nor background: COCO's crowds, and boxes with the ignore flag."""

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes, compute_intersection_area
from ga_plugin.core.matching import MAX_PAIRS

# The lowest neg_iou_thr of any recipe. An anchor's intersection over foreground (IoF) with a region is never below
# their IoU, so an anchor that a gt box would exclude from the negatives is also excluded by an ignored box.
IGNORE_IOF_THR = 0.3


def compute_ignore_mask(anchors: Boxes, ignored_boxes: Boxes) -> Tensor:
    """Return the [K] mask of the `anchors` whose IoF with any of their image's `ignored_boxes` >= IGNORE_IOF_THR."""
    ignore_mask = torch.zeros_like(anchors.batch_idx, dtype=torch.bool)
    min_areas = IGNORE_IOF_THR * anchors.sizes.prod(1, keepdim=True)
    chunk_size = max(1, MAX_PAIRS // max(1, len(anchors)))
    for start in range(0, len(ignored_boxes), chunk_size):
        chunk = ignored_boxes[start : start + chunk_size]
        areas = compute_intersection_area(anchors.centers[:, None] - chunk.centers, anchors.sizes[:, None], chunk.sizes)
        is_same_image = anchors.batch_idx[:, None] == chunk.batch_idx
        ignore_mask |= ((areas >= min_areas) & (areas > 0) & is_same_image).any(1)
    return ignore_mask
