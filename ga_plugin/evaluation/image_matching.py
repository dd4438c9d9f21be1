"""Match one image's detections to its gt boxes, and classify each error.

Shapes: G gt boxes, N detections.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as mask_utils

from ga_plugin.evaluation.coco_eval import ImageResult, get_unclipped_bbox, is_crowd
from ga_plugin.evaluation.miss_reasons import MATCH_IOU_THR, MAX_PAIRS_PER_CHUNK, MissReason

LOOSE_IOU_THR = 0.1  # the minimum IoU of a poorly localized detection
UNLABELED_IOU_THR = 0.3  # a detection below this IoU with every gt box may be an unlabeled object
UNMATCHED = -1
# Rows of gt boxes and of detections both start with x1, y1, x2, y2.
AREA_COLUMN = 4  # of a gt box
SCORE_COLUMN = 4  # of a detection
LABEL_COLUMN = 5
CROWD_COLUMN = 6  # of an annotation, until the crowds are removed


@dataclass(frozen=True)
class ImageAnalysis:
    """One image's errors at one score threshold. Crowds and the detections on them are excluded."""

    result: ImageResult
    gt_rows: NDArray[np.float64]  # [G, 6]: x1, y1, x2, y2, area, label
    miss_reasons: NDArray[np.intp]  # [G]: `MissReason.NONE` for a detected gt box
    pred_labels: NDArray[np.intp]  # [G]: the class that each gt box is detected as, or UNMATCHED
    detection_rows: NDArray[np.float32]  # [N, 6]: x1, y1, x2, y2, score, label
    is_tp: NDArray[np.bool_]  # [N]: true positives
    is_background_fp: NDArray[np.bool_]  # [N]: false positives, except those that misclassify a gt box
    is_unlabeled: NDArray[np.bool_]  # [N]: below UNLABELED_IOU_THR with every gt box

    @property
    def error_count(self) -> int:
        """The number of missed gt boxes and background false positives."""
        return int(np.count_nonzero(self.miss_reasons) + self.is_background_fp.sum())


@dataclass(frozen=True)
class _Pairs:
    """P pairs of a detection and an annotation."""

    detection_inds: NDArray[np.intp]  # [P]
    gt_inds: NDArray[np.intp]  # [P]
    ious: NDArray[np.float64]  # [P]

    def __getitem__(self, index: Any) -> '_Pairs':
        return _Pairs(self.detection_inds[index], self.gt_inds[index], self.ious[index])


class ImageMatching:
    """COCO's matching at an IoU of 0.5, for the image of `result`.

    By descending score, each detection matches the unmatched gt box of its class that has the highest IoU.

    Attributes:
        gt_rows: [G, 6], without crowds.
        detection_rows: [N, 6] by descending score, without the unmatched detections on crowds.
        matched_gt_inds: [N], the gt box of each detection, or UNMATCHED.
    """

    def __init__(self, result: ImageResult):
        annotation_rows = _build_annotation_rows(result.instances)
        is_object = annotation_rows[:, CROWD_COLUMN] == 0
        detection_rows = result.detections[np.argsort(-result.detections[:, SCORE_COLUMN], kind='stable')]
        self.result = result
        self.gt_rows = annotation_rows[is_object, :CROWD_COLUMN]
        self._proposal_miss_reasons = None
        if result.miss_reasons is not None:
            self._proposal_miss_reasons = np.array(result.miss_reasons, int)[is_object]

        pairs = _find_overlapping_pairs(detection_rows, annotation_rows)
        is_same_class = (
            detection_rows[pairs.detection_inds, LABEL_COLUMN] == annotation_rows[pairs.gt_inds, LABEL_COLUMN]
        )
        can_match = (pairs.ious >= MATCH_IOU_THR) & is_same_class
        is_object_pair = is_object[pairs.gt_inds]
        is_counted = np.ones(len(detection_rows), bool)
        is_counted[pairs.detection_inds[can_match & ~is_object_pair]] = False

        # From here on, gt_inds index self.gt_rows.
        pairs = _Pairs(pairs.detection_inds, is_object.cumsum()[pairs.gt_inds] - 1, pairs.ious)
        matched_gt_inds = _match_greedily(pairs[can_match & is_object_pair], len(detection_rows), len(self.gt_rows))
        is_counted |= matched_gt_inds != UNMATCHED
        self.detection_rows = detection_rows[is_counted]
        self.matched_gt_inds = matched_gt_inds[is_counted]

        pairs = pairs[is_object_pair & is_counted[pairs.detection_inds]]
        pairs = _Pairs(is_counted.cumsum()[pairs.detection_inds] - 1, pairs.gt_inds, pairs.ious)
        self._pairs = pairs[np.argsort(pairs.gt_inds, kind='stable')]

    def analyze_errors(self, score_thr: float) -> ImageAnalysis:
        """Classify each gt box, and each detection whose score is at least `score_thr`."""
        gt_labels = self.gt_rows[:, LABEL_COLUMN].astype(int)
        is_above_thr = self.detection_rows[:, SCORE_COLUMN] >= score_thr
        is_tp = is_above_thr & (self.matched_gt_inds != UNMATCHED)
        is_background_fp = is_above_thr & ~is_tp
        detected_gt_inds = self.matched_gt_inds[is_tp]
        pred_labels = np.full(len(gt_labels), UNMATCHED)
        pred_labels[detected_gt_inds] = gt_labels[detected_gt_inds]

        miss_reasons = np.zeros(len(gt_labels), int)
        pair_starts = np.searchsorted(self._pairs.gt_inds, np.arange(len(gt_labels) + 1))
        for gt_index in (pred_labels == UNMATCHED).nonzero()[0]:
            pairs = self._pairs[pair_starts[gt_index] : pair_starts[gt_index + 1]]
            detection_inds = pairs.detection_inds
            is_localized = pairs.ious >= MATCH_IOU_THR
            is_same_class = self.detection_rows[detection_inds, LABEL_COLUMN] == gt_labels[gt_index]
            misclassified_inds = detection_inds[is_localized & ~is_same_class & is_background_fp[detection_inds]]
            is_diagnosed = self._proposal_miss_reasons is not None
            proposal_reason = self._get_proposal_miss_reason(gt_index)
            if len(misclassified_inds):
                miss_reasons[gt_index] = MissReason.WRONG_CLASS
                pred_labels[gt_index] = self.detection_rows[misclassified_inds[0], LABEL_COLUMN]
                is_background_fp[misclassified_inds[0]] = False
            # The second stage can regress a poor proposal onto the gt box, which then is no miss of the first stage.
            elif is_diagnosed and proposal_reason and not is_localized.any():
                miss_reasons[gt_index] = proposal_reason
            # A true positive counts here if it covers this gt box as well as its own.
            elif (is_same_class & is_above_thr[detection_inds] & (is_localized | ~is_tp[detection_inds])).any():
                miss_reasons[gt_index] = MissReason.LOOSE_BOX
            # Not WRONG_CLASS even if the labels differ: these detections are below score_thr or belong to another
            # gt box, so the confusion matrix counts this one as background.
            elif is_localized.any():
                miss_reasons[gt_index] = MissReason.LOW_SCORE
            else:
                miss_reasons[gt_index] = proposal_reason or MissReason.LOW_SCORE

        is_unlabeled = np.ones_like(is_above_thr)
        is_unlabeled[self._pairs.detection_inds[self._pairs.ious >= UNLABELED_IOU_THR]] = False
        return ImageAnalysis(
            self.result,
            self.gt_rows,
            miss_reasons,
            pred_labels,
            self.detection_rows[is_above_thr],
            is_tp[is_above_thr],
            is_background_fp[is_above_thr],
            is_unlabeled[is_above_thr],
        )

    def _get_proposal_miss_reason(self, gt_index: int) -> int:
        if self._proposal_miss_reasons is None:
            return MissReason.NO_CANDIDATE
        return self._proposal_miss_reasons[gt_index]


def _build_annotation_rows(instances: list[dict[str, Any]]) -> NDArray[np.float64]:
    """Return one row per instance of x1, y1, x2, y2, area, label, is_crowd. The area defaults to that of the box."""
    values = [
        [*get_unclipped_bbox(instance), instance.get('area', 0), instance['bbox_label'], is_crowd(instance)]
        for instance in instances
    ]
    rows = np.array(values, float).reshape(-1, CROWD_COLUMN + 1)
    bbox_areas = (rows[:, 2:4] - rows[:, :2]).prod(1)
    rows[:, AREA_COLUMN] = np.where(rows[:, AREA_COLUMN] > 0, rows[:, AREA_COLUMN], bbox_areas)
    return rows


def _find_overlapping_pairs(detection_rows: NDArray[Any], annotation_rows: NDArray[Any]) -> _Pairs:
    """Return the pairs with an IoU of at least LOOSE_IOU_THR. For a crowd, the union is the detection's area."""
    detection_xywh = _convert_to_xywh(detection_rows)
    annotation_xywh = _convert_to_xywh(annotation_rows)
    crowd_flags = (annotation_rows[:, CROWD_COLUMN] > 0).tolist()
    chunk_size = max(1, MAX_PAIRS_PER_CHUNK // max(1, len(annotation_rows)))
    pair_chunks = []
    for start in range(0, max(1, len(detection_rows)), chunk_size):
        chunk: Any = detection_xywh[start : start + chunk_size]
        ious = np.reshape(mask_utils.iou(chunk, annotation_xywh, crowd_flags), (len(chunk), len(annotation_rows)))
        detection_inds, gt_inds = (ious >= LOOSE_IOU_THR).nonzero()
        pair_chunks.append((detection_inds + start, gt_inds, ious[detection_inds, gt_inds]))
    return _Pairs(*(np.concatenate(column) for column in zip(*pair_chunks, strict=True)))


def _convert_to_xywh(rows: NDArray[Any]) -> NDArray[np.float64]:
    return np.hstack([rows[:, :2], rows[:, 2:4] - rows[:, :2]]).astype(float)


def _match_greedily(pairs: _Pairs, detection_count: int, gt_count: int) -> NDArray[np.intp]:
    """Return each detection's gt index or UNMATCHED, taking `pairs` by detection and then by descending IoU."""
    matched_gt_inds = np.full(detection_count, UNMATCHED)
    is_gt_matched = np.zeros(gt_count, bool)
    pairs = pairs[np.lexsort((-pairs.ious, pairs.detection_inds))]
    for detection_index, gt_index in zip(pairs.detection_inds, pairs.gt_inds, strict=True):
        if not is_gt_matched[gt_index] and matched_gt_inds[detection_index] == UNMATCHED:
            matched_gt_inds[detection_index] = gt_index
            is_gt_matched[gt_index] = True
    return matched_gt_inds
