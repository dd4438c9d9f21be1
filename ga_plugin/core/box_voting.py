"""Box voting: replace each detection's box by the score-weighted mean of the candidate boxes that overlap it.

Shapes: B images, N detections and P candidate boxes per image, C classes. A candidate box serves all classes.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ga_plugin.core.ops.overlap import compute_overlap_matrix
from ga_plugin.core.postprocess import DetectionBatch

MAX_PAIRS_PER_CHUNK = 2**20


def apply_box_voting(
    detections: DetectionBatch, bboxes: Tensor, scores: Tensor, iou_threshold: float
) -> DetectionBatch:
    """Return `detections` with voted boxes. Peak memory does not depend on N.

    Args:
        detections: The N detections of each image.
        bboxes: [B, P, 4] candidate boxes as (x1, y1, x2, y2).
        scores: [B, P, C] weight of each candidate box for each class.
        iou_threshold: The IoU with a detection above which a candidate box votes.
    """
    chunks = [(detections.bboxes, detections.labels)]
    if isinstance(bboxes.shape[1], int):  # otherwise symbolic, as during export
        chunk_size = max(1, MAX_PAIRS_PER_CHUNK // max(1, bboxes.shape[0] * bboxes.shape[1]))
        chunks = list(zip(detections.bboxes.split(chunk_size, 1), detections.labels.split(chunk_size, 1), strict=True))
    voted_bboxes = []
    for det_bboxes, det_labels in chunks:
        class_scores = scores.mT.gather(1, det_labels[..., None].expand(-1, -1, scores.shape[1]))
        weights = compute_overlap_matrix(det_bboxes, bboxes, iou_threshold) * class_scores
        total_weights = weights.sum(2, keepdim=True)  # zero for a box with no area, which does not overlap itself
        with torch.autocast(bboxes.device.type, enabled=False):
            voted_bboxes.append(torch.where(total_weights > 0, weights @ bboxes / total_weights, det_bboxes))
    return replace(detections, bboxes=torch.cat(voted_bboxes, dim=1))
