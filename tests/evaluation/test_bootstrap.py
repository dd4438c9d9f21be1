import contextlib
import io
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ga_plugin.evaluation.bootstrap import compute_weighted_aps, draw_image_weights
from ga_plugin.evaluation.coco_eval import ImageResult
from ga_plugin.evaluation.comparison import compare_aps
from ga_plugin.evaluation.error_analysis import ErrorAnalysis

NUM_CLASSES = 3


def generate_result(image_id, generator):
    """Return gt boxes, a fifth of them crowds, with noisy and duplicate detections."""
    corners = generator.uniform(0, 50, (generator.integers(0, 6), 2))
    bboxes = np.hstack([corners, corners + generator.uniform(10, 40, corners.shape)])
    labels = generator.integers(0, NUM_CLASSES, len(bboxes))
    instances = [
        dict(bbox=bbox, bbox_label=label, ignore_flag=int(generator.random() < 0.2))
        for bbox, label in zip(bboxes.tolist(), labels.tolist(), strict=True)
    ]
    inds = generator.integers(0, len(bboxes), len(bboxes) * 2 - 1) if len(bboxes) else np.zeros(0, int)
    noisy_bboxes = bboxes[inds] + generator.uniform(-3, 3, (len(inds), 4))
    detections = np.column_stack([noisy_bboxes, generator.random(len(inds)), labels[inds]]).astype(np.float32)
    return ImageResult(image_id, instances, detections, None, Path(), (100, 100), None)


def evaluate_with_pycocotools(results):
    """Each entry of `results` is another image, also if it is repeated."""
    annotations = []
    detections = []
    for image_id, result in enumerate(results):
        for instance in result.instances:
            x1, y1, x2, y2 = instance['bbox']
            box = dict(bbox=[x1, y1, x2 - x1, y2 - y1], area=1, iscrowd=instance['ignore_flag'])
            annotations.append(
                dict(box, id=len(annotations) + 1, image_id=image_id, category_id=instance['bbox_label'])
            )
        for bbox, (score, label) in zip(result.to_xywh().tolist(), result.detections[:, 4:].tolist(), strict=True):
            detections.append(dict(image_id=image_id, category_id=int(label), bbox=bbox, score=score))
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        images, categories = ([dict(id=index) for index in range(count)] for count in (len(results), NUM_CLASSES))
        coco.dataset = dict(info={}, images=images, categories=categories, annotations=annotations)
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes(detections), 'bbox')
        evaluator.evaluate()
        evaluator.accumulate()
    aps = evaluator.eval['precision'][..., 0, -1].mean((0, 1))
    return np.where(aps < 0, np.nan, aps)


def test_weighted_ap_equals_pycocotools_on_repeated_images(seed):
    generator = np.random.default_rng(seed)
    results = [generate_result(image_id, generator) for image_id in range(6)]
    weights = draw_image_weights(len(results), 5, seed)
    expected = [evaluate_with_pycocotools([results[index] for index in np.repeat(range(6), row)]) for row in weights]
    np.testing.assert_allclose(compute_weighted_aps(results, NUM_CLASSES, weights), expected, atol=1e-9)


def build_analysis(classes, detected_count, image_count=100):
    """Each image has one box of label 0. The first `detected_count` are detected exactly."""
    instances = [dict(bbox=[0, 0, 9, 9], bbox_label=0, ignore_flag=0)]
    detection = np.array([[0, 0, 9, 9, 0.9, 0]], np.float32)
    results = [
        ImageResult(index, instances, detection[: int(index < detected_count)], None, Path(), (9, 9), None)
        for index in range(image_count)
    ]
    return ErrorAnalysis(results, classes, np.zeros((10, 101, len(classes))))


def test_the_interval_is_paired_and_has_the_binomial_width():
    # AP is the recall, so the difference is the fraction of the 20 images that only the second model detects.
    mean_row, class_row = compare_aps(
        [build_analysis(['a'], 50), build_analysis(['a', 'b'], 70), build_analysis(['a'], 50)]
    )
    assert (mean_row.name, class_row.name, class_row.box_count) == ('mean', 'a', 100)
    _, better, equal = class_row.differences
    half_width = 1.96 * (0.2 * 0.8 / 100) ** 0.5
    assert [better.value, better.lower, better.upper] == pytest.approx(
        [0.2, 0.2 - half_width, 0.2 + half_width], abs=0.015
    )
    assert (equal.value, equal.lower, equal.upper) == (0, 0, 0)
