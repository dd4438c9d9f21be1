"""A detector's errors on a dataset, at the score threshold with the best F1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ga_plugin.evaluation.coco_eval import UNDEFINED, ImageResult, compute_defined_mean
from ga_plugin.evaluation.image_matching import AREA_COLUMN, LABEL_COLUMN, SCORE_COLUMN, UNMATCHED, ImageMatching
from ga_plugin.evaluation.miss_reasons import MissReason

SCORE_THR_KEY = 'best_f1/score_thr'
DEFAULT_SCORE_THR = 0.3  # for a model without a best-F1 threshold
MIN_AREA_BY_SIZE = {'small': 0, 'medium': 32**2, 'large': 96**2}  # COCO's area ranges


class ErrorAnalysis:
    """Count the true positives, false positives and misses of each class.

    Args:
        results: One per image.
        classes: The class names.
        precision: COCO's table of [IoU threshold, recall, class].

    Attributes:
        score_thr: The threshold with the best F1, at which everything is counted.
        image_analyses: The errors of each image.
        pr_curves: [class, recall], the precision at the first IoU threshold.
        miss_counts: [class, size, `MissReason`], the number of gt boxes.
        confusion_matrix: [gt class, predicted class]. The last index of each axis is the background.
    """

    def __init__(self, results: Sequence[ImageResult], classes: Sequence[str], precision: NDArray[np.float64]):
        matchings = [ImageMatching(result) for result in results]
        self.classes = classes
        self.score_thr = find_best_f1_threshold(matchings)
        self.image_analyses = [matching.analyze_errors(self.score_thr) for matching in matchings]
        self.pr_curves = precision[0].T
        self.class_aps = [compute_defined_mean(precision[..., label]) for label in range(len(classes))]

        gt_rows = np.concatenate([analysis.gt_rows for analysis in self.image_analyses])
        miss_reasons = np.concatenate([analysis.miss_reasons for analysis in self.image_analyses])
        pred_labels = np.concatenate([analysis.pred_labels for analysis in self.image_analyses])
        background_fp_rows = np.concatenate(
            [analysis.detection_rows[analysis.is_background_fp] for analysis in self.image_analyses]
        )
        gt_labels = gt_rows[:, LABEL_COLUMN].astype(int)
        size_inds = np.digitize(gt_rows[:, AREA_COLUMN], list(MIN_AREA_BY_SIZE.values())[1:])
        self.miss_counts = np.zeros((len(classes), len(MIN_AREA_BY_SIZE), len(MissReason)), int)
        np.add.at(self.miss_counts, (gt_labels, size_inds, miss_reasons), 1)
        self.confusion_matrix = np.zeros((len(classes) + 1, len(classes) + 1), np.int32)
        np.add.at(self.confusion_matrix, (gt_labels, pred_labels), 1)
        np.add.at(self.confusion_matrix[UNMATCHED], background_fp_rows[:, LABEL_COLUMN].astype(int), 1)

    @property
    def gt_counts(self) -> NDArray[np.intp]:
        """The number of gt boxes of each class."""
        return self.miss_counts.sum((1, 2))

    def compute_metrics(self) -> dict[str, float]:
        """Return the `best_f1/*`, `missed/*` and `class/*` metrics."""
        gt_counts = self.gt_counts
        tp_counts = self.confusion_matrix.diagonal()[:-1]
        detection_counts = self.confusion_matrix[:, :-1].sum(0)
        counts_by_reason = self.miss_counts.sum((0, 1))[1:]
        metrics = {
            SCORE_THR_KEY: self.score_thr,
            'best_f1/f1': _compute_ratio(2 * tp_counts.sum(), detection_counts.sum() + gt_counts.sum()),
            'best_f1/precision': _compute_ratio(tp_counts.sum(), detection_counts.sum()),
            'best_f1/recall': _compute_ratio(tp_counts.sum(), gt_counts.sum()),
        }
        for reason, count in zip(list(MissReason)[1:], counts_by_reason, strict=True):
            metrics[f'missed/{reason.name.lower()}'] = _compute_ratio(count, max(1, counts_by_reason.sum()))
        for label, name in enumerate(self.classes):
            metrics[f'class/{name}/AP'] = self.class_aps[label]
            metrics[f'class/{name}/precision'] = _compute_ratio(tp_counts[label], detection_counts[label])
            metrics[f'class/{name}/recall'] = _compute_ratio(tp_counts[label], gt_counts[label])
            metrics[f'class/{name}/boxes'] = int(gt_counts[label])
        return metrics


def find_best_f1_threshold(matchings: Sequence[ImageMatching]) -> float:
    """Return the score threshold with the best F1 over `matchings`.

    It is the midpoint of the lowest included score and the next one, so that rounding moves no detection across it.
    """
    scores = np.concatenate([matching.detection_rows[:, SCORE_COLUMN] for matching in matchings]).astype(float)
    is_tp = np.concatenate([matching.matched_gt_inds != UNMATCHED for matching in matchings])
    if not is_tp.any():
        return DEFAULT_SCORE_THR
    order = np.argsort(-scores)
    scores = scores[order]
    next_scores = np.append(scores[1:], 0)
    gt_count = sum(len(matching.gt_rows) for matching in matchings)
    half_f1 = is_tp[order].cumsum() / (np.arange(len(scores)) + 1 + gt_count)
    best_index = np.argmax(half_f1 * (scores > next_scores))  # a threshold cannot separate equal scores
    return float(scores[best_index] + next_scores[best_index]) / 2


def _compute_ratio(numerator: Any, denominator: Any) -> float:
    return float(numerator / denominator) if denominator else UNDEFINED
