"""COCO's box AP on resamples of the images. Detections are matched once, and a resample only weights the images.

Shapes: R resamples, N images, D detections of one class, T IoU thresholds.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ga_plugin.evaluation.coco_eval import ALL, IOU_PERCENTS, ImageResult, build_coco_evaluator
from ga_plugin.evaluation.coco_metric import compute_max_dets

RECALL_THRESHOLDS = np.linspace(0, 1, 101)
MAX_CHUNK_ELEMENTS = 2**22  # of an [R, D] array


def draw_image_weights(image_count: int, resample_count: int, seed: int = 0) -> NDArray[np.int32]:
    """Return [R, N]: how often each image occurs in each resample with replacement."""
    probabilities = np.full(image_count, 1 / image_count)
    return np.random.default_rng(seed).multinomial(image_count, probabilities, resample_count).astype(np.int32)


def compute_weighted_aps(results: list[ImageResult], num_classes: int, weights: NDArray[Any]) -> NDArray[np.float64]:
    """Return [R, num_classes]: the AP of each class, or NaN in a resample without its boxes.

    Args:
        results: One per image.
        num_classes: The number of labels.
        weights: [R, N], the count of each image, in the order of the image ids.
    """
    max_dets = compute_max_dets(max(len(result.instances) for result in results))
    evaluator = build_coco_evaluator(results, num_classes, [max_dets])
    evaluator.params.area_rng = [evaluator.params.area_rng[ALL]]
    evaluator.evaluate()
    matches_by_label = defaultdict(list)
    for image_matches in filter(None, evaluator.eval_imgs):
        matches_by_label[image_matches['category_id'] - 1].append(image_matches)
    aps = np.full((len(weights), num_classes), np.nan)
    for label, matches in matches_by_label.items():
        aps[:, label] = _compute_class_aps(sorted(matches, key=lambda record: record['image_id']), weights)
    return aps


def _compute_class_aps(matches: Sequence[dict[str, Any]], weights: NDArray[Any]) -> NDArray[np.float64]:
    """Return [R] from COCO's per-image records of one class."""
    image_inds = np.array([record['image_id'] - 1 for record in matches])
    gt_counts = weights[:, image_inds] @ np.array([record['gtIgnore'].count(False) for record in matches])
    order = np.argsort(-np.concatenate([record['dtScores'] for record in matches]), kind='stable')
    detection_image_inds = np.repeat(image_inds, [len(record['dtScores']) for record in matches])[order]
    is_matched = _concatenate_flags(matches, 'dtMatches')[:, order]
    is_ignored = _concatenate_flags(matches, 'dtIgnore')[:, order]
    aps = np.zeros(len(weights))
    chunk_size = max(1, MAX_CHUNK_ELEMENTS // max(1, len(order)))
    for start in range(0, len(weights), chunk_size):
        rows = slice(start, start + chunk_size)
        detection_weights = weights[rows, detection_image_inds]
        ranks = detection_weights.cumsum(1)
        for matched_mask, ignored_mask in zip(is_matched, is_ignored, strict=True):
            tp_inds = np.flatnonzero(matched_mask & ~ignored_mask)
            ignored_inds = np.flatnonzero(ignored_mask)
            ignored_counts = np.pad(detection_weights[:, ignored_inds].cumsum(1), ((0, 0), (1, 0)))
            detection_counts = ranks[:, tp_inds] - ignored_counts[:, np.searchsorted(ignored_inds, tp_inds)]
            aps[rows] += _integrate_precision(
                detection_weights[:, tp_inds].cumsum(1), detection_counts, gt_counts[rows]
            )
    return np.where(gt_counts > 0, aps / len(is_matched), np.nan)


def _concatenate_flags(matches: Sequence[dict[str, Any]], key: str) -> NDArray[np.bool_]:
    """Return [T, D] from the `key` of each record."""
    shapes = [(len(IOU_PERCENTS), len(record['dtScores'])) for record in matches]
    return np.hstack(
        [np.array(record[key], bool).reshape(shape) for record, shape in zip(matches, shapes, strict=True)]
    )


def _integrate_precision(tp_counts: NDArray[Any], detection_counts: NDArray[Any], gt_counts: NDArray[Any]) -> Any:
    """Return [R]: the mean interpolated precision at `RECALL_THRESHOLDS`, from the counts up to each true positive."""
    precisions = tp_counts / np.maximum(detection_counts, 1)
    envelope = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    threshold_counts = np.searchsorted(RECALL_THRESHOLDS, tp_counts / np.maximum(gt_counts, 1)[:, None], side='right')
    return (envelope * np.diff(threshold_counts, axis=1, prepend=0)).sum(1) / len(RECALL_THRESHOLDS)
