"""Compare the IoU of all pairs of boxes with a threshold."""

import torch
from torch import Tensor


def compute_overlap_matrix(bboxes1: Tensor, bboxes2: Tensor, iou_threshold: float) -> Tensor:
    """Return [B, N, M]: 1.0 where the IoU of `bboxes1`, [B, N, 4], and `bboxes2`, [B, M, 4], is above the threshold.

    The result is float and the arithmetic is in place, because a CPU takes several times as long for boolean outputs.
    """
    left1, top1, right1, bottom1 = bboxes1.mT.contiguous()[:, :, :, None].unbind(1)
    left2, top2, right2, bottom2 = bboxes2.mT.contiguous()[:, :, None, :].unbind(1)
    widths = torch.minimum(right1, right2).sub_(torch.maximum(left1, left2)).relu_()
    heights = torch.minimum(bottom1, bottom2).sub_(torch.maximum(top1, top2)).relu_()
    # IoU > t is equivalent to intersection > t / (1 + t) * (area1 + area2).
    factor = iou_threshold / (1 + iou_threshold)
    margins = widths.mul_(heights).sub_(factor * (right1 - left1) * (bottom1 - top1))
    return margins.gt_(factor * (right2 - left2) * (bottom2 - top2))
