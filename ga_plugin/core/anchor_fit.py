"""The IoU of sliding-window anchors with a set of boxes, and the scales and ratios that maximize it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes, compute_iou

BOXES_PER_CHUNK = 4096
SAMPLE_SIZE = 2000  # a random sample of this many boxes gives the mean IoU to about 0.005
# The coordinate search changes one value at a time by these steps in log2, coarse to fine.
SEARCH_STEPS = (1, 0.5, 0.25, 0.125, 0.0625)
INITIAL_SCALES = (2, 4, 8)  # levels differ by an octave, so the mean IoU has a local maximum in each octave
MAX_MOVES_PER_STEP = 4


def compute_max_ious(boxes: Boxes, strides: Tensor, anchor_sizes: Tensor, origins: Tensor) -> Tensor:
    """Return [G]: each box's highest IoU with any sliding-window anchor.

    IoU never increases with distance, so only the nearest anchor of each shape is compared.

    Args:
        boxes: The G gt boxes.
        strides: [A], the period of each anchor shape.
        anchor_sizes: [A, 2].
        origins: [A, 2], the center of each shape's first anchor.
    """
    max_ious = []
    for centers, sizes in zip(boxes.centers.split(BOXES_PER_CHUNK), boxes.sizes.split(BOXES_PER_CHUNK), strict=True):
        origin_offsets = centers[:, None] - origins
        center_offsets = origin_offsets - (origin_offsets / strides[:, None]).round().clamp(min=0) * strides[:, None]
        max_ious.append(compute_iou(center_offsets, anchor_sizes, sizes[:, None]).amax(1))
    return torch.cat(max_ious)


def fit_anchors(
    boxes: Boxes, compute_ious: Callable[[Boxes, Tensor, Tensor], Tensor], num_scales: int, num_ratios: int
) -> tuple[Tensor, Tensor]:
    """Return the `num_scales` scales and `num_ratios` ratios that maximize `compute_ious(boxes, scales, ratios)`."""
    boxes = boxes[torch.randperm(len(boxes), generator=torch.Generator().manual_seed(0))[:SAMPLE_SIZE]]

    def compute_mean_iou(log_values: Tensor) -> float:
        return float(compute_ious(boxes, *log_values.exp2().split([num_scales, num_ratios])).mean())

    quantiles = (torch.arange(num_ratios) + 0.5) / num_ratios
    log_ratios = (boxes.sizes[:, 1] / boxes.sizes[:, 0]).log2().quantile(quantiles)
    octave = torch.arange(num_scales) / num_scales
    initial_values = [torch.cat([octave + math.log2(scale), log_ratios]) for scale in INITIAL_SCALES]
    local_maxima = [_run_coordinate_search(values, compute_mean_iou) for values in initial_values]
    best_values = max(local_maxima, key=compute_mean_iou).exp2()
    return best_values[:num_scales].sort().values, best_values[num_scales:].sort().values


def _run_coordinate_search(values: Tensor, objective: Callable[[Tensor], float]) -> Tensor:
    best_score = objective(values)
    for step in SEARCH_STEPS:
        for move in torch.cat([step * torch.eye(len(values)), -step * torch.eye(len(values))]):
            for _ in range(MAX_MOVES_PER_STEP):
                score = objective(values + move)
                if score <= best_score:
                    break
                values = values + move
                best_score = score
    return values
