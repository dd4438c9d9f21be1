from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ga_plugin.evaluation.coco_eval import ImageResult
from ga_plugin.evaluation.error_analysis import ErrorAnalysis
from ga_plugin.evaluation.image_matching import ImageMatching
from ga_plugin.evaluation.miss_reasons import MissReason
from tests.builders import generate_random_bboxes


def make_image_result(gt_rows, detection_rows, miss_reasons=None):
    instances = [dict(bbox=row[:4], bbox_label=int(row[4]), ignore_flag=int(row[5])) for row in gt_rows]
    return ImageResult(
        1, instances, np.float32(detection_rows).reshape(-1, 6), None, Path(), (999, 999), None, miss_reasons
    )


def make_bbox(index, width=10):
    return [20 * index, 0, 20 * index + width, 10]


def test_each_miss_reason_on_a_hand_computed_example():
    gt_rows = [[*make_bbox(index), 0, 0] for index in range(8)] + [[*make_bbox(8), 0, 1]]
    detection_rows = [
        [*make_bbox(0), 0.9, 0],  # correct
        [*make_bbox(1), 0.8, 1],  # wrong class
        [*make_bbox(2, width=3), 0.7, 0],  # poorly localized
        [*make_bbox(3), 0.6, 0],  # correct
        *([*make_bbox(20 + index), 0.3, 0] for index in range(9)),  # on background
        [*make_bbox(4), 0.2, 0],  # correct, but with a lower score than the false positives
        [*make_bbox(8), 0.95, 0],  # on the crowd
    ]
    miss_reasons = [
        0,
        0,
        0,
        MissReason.NO_PROPOSAL,
        0,
        MissReason.NO_KEPT_CELL,
        MissReason.NO_FITTING_ANCHOR,
        MissReason.NO_PROPOSAL,
        0,
    ]
    analysis = ErrorAnalysis(
        [make_image_result(gt_rows, detection_rows, miss_reasons)], ['a', 'b'], np.ones((10, 101, 2))
    )
    assert [MissReason(reason).name for reason in analysis.image_analyses[0].miss_reasons] == [
        *('NONE', 'WRONG_CLASS', 'LOOSE_BOX', 'NONE', 'LOW_SCORE', 'NO_KEPT_CELL', 'NO_FITTING_ANCHOR', 'NO_PROPOSAL')
    ]
    assert analysis.confusion_matrix.tolist() == [[2, 1, 5], [0, 0, 0], [1, 0, 0]]
    expected = {
        'best_f1/score_thr': 0.45,
        'best_f1/f1': 2 * 2 / (4 + 8),
        'class/a/precision': 2 / 3,
        'class/a/recall': 2 / 8,
        'class/a/boxes': 8,
        'class/b/precision': 0,
        'class/b/recall': -1,
        'missed/low_score': 1 / 6,
    }
    assert {name: analysis.compute_metrics()[name] for name in expected} == pytest.approx(expected)
    undiagnosed = ImageMatching(make_image_result(gt_rows, detection_rows)).analyze_errors(0.25)
    assert undiagnosed.miss_reasons[5:].tolist() == [MissReason.NO_CANDIDATE] * 3
    assert undiagnosed.is_unlabeled.tolist() == [False] * 4 + [True] * 9


def test_no_detections_give_the_default_threshold_and_zero_f1():
    analysis = ErrorAnalysis(
        [make_image_result([], []), make_image_result([[*make_bbox(0), 0, 0]], [])], ['a'], np.zeros((10, 101, 1))
    )
    assert (analysis.score_thr, analysis.compute_metrics()['best_f1/f1']) == (0.3, 0)


def test_matching_equals_that_of_pycocotools_and_no_threshold_has_a_better_f1(seed):
    boxes = generate_random_bboxes(30, 100, 100, min_size=15)
    labels = torch.randint(2, (30,))
    gt_rows = torch.column_stack([boxes, labels, torch.rand(30) < 0.1]).tolist()
    jittered_boxes = boxes.repeat(3, 1) + 3 * torch.randn(90, 4)
    result = make_image_result(
        gt_rows, torch.column_stack([jittered_boxes, torch.rand(90), torch.randint(2, (90,))]).numpy()
    )

    coco_gt = COCO()
    coco_gt.dataset = dict(
        info={},
        images=[dict(id=1)],
        categories=[dict(id=0), dict(id=1)],
        annotations=[
            dict(
                id=index + 1,
                image_id=1,
                category_id=int(label),
                bbox=[x1, y1, x2 - x1, y2 - y1],
                area=1,
                iscrowd=int(is_crowd),
            )
            for index, (x1, y1, x2, y2, label, is_crowd) in enumerate(gt_rows)
        ],
    )
    coco_gt.createIndex()
    rows = np.column_stack([np.ones(90), result.to_xywh(), result.detections[:, 4:]])
    evaluation = COCOeval(coco_gt, coco_gt.loadRes(rows), 'bbox')
    evaluation.evaluate()
    expected = {
        score: bool(match)
        for entry in evaluation.evalImgs[::4]
        for score, match, ignored in zip(entry['dtScores'], entry['dtMatches'][0], entry['dtIgnore'][0], strict=True)
        if not ignored
    }
    matching = ImageMatching(result)
    assert (
        dict(zip(matching.detection_rows[:, 4].tolist(), (matching.matched_gt_inds >= 0).tolist(), strict=True))
        == expected
    )

    tp_flags_per_threshold = [
        [is_tp for score, is_tp in expected.items() if score >= score_thr] for score_thr in expected
    ]
    best = max(2 * sum(tp_flags) / (len(tp_flags) + len(matching.gt_rows)) for tp_flags in tp_flags_per_threshold)
    assert ErrorAnalysis([result], 'ab', np.ones((10, 101, 2))).compute_metrics()['best_f1/f1'] == pytest.approx(best)


def test_wrong_class_count_equals_the_off_diagonal_of_the_confusion_matrix():
    gt_rows = [[*make_bbox(index), 0, 0] for index in range(4)] + [
        [*make_bbox(3), 1, 0],
        [*make_bbox(4), 0, 0],
        [*make_bbox(4, 11), 0, 0],
    ]
    detection_rows = [
        [*make_bbox(1), 0.95, 1],  # wrong class
        [*make_bbox(4), 0.95, 1],  # wrong class, on two objects, of which it can explain one
        [*make_bbox(0), 0.9, 0],  # correct
        [*make_bbox(3), 0.9, 1],  # correct for the class 1 object, which covers a class 0 object
        [*make_bbox(2), 0.1, 1],  # wrong class, but below the threshold
    ]
    analysis = ErrorAnalysis([make_image_result(gt_rows, detection_rows)], ['a', 'b'], np.ones((10, 101, 2)))
    assert analysis.confusion_matrix.tolist() == [[1, 2, 3], [0, 1, 0], [0, 0, 0]]
    assert analysis.compute_metrics()['missed/wrong_class'] == pytest.approx(2 / 5)
    assert analysis.compute_metrics()['missed/low_score'] == pytest.approx(3 / 5)
