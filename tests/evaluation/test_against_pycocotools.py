"""AP through the dataset and the metric equals that of pycocotools on the same annotation file."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.evaluation.coco_metric import CocoMetric

HEIGHT, WIDTH = 120, 160
METRIC_SUFFIXES = ('', '_50', '_75', '_s', '_m', '_l')


def write_annotation_file(boxes_by_image):
    Image.new('RGB', (WIDTH, HEIGHT)).save('a.png')
    annotations = [dict(box, image_id=image_id) for image_id, boxes in enumerate(boxes_by_image) for box in boxes]
    content = dict(
        info={},
        images=[
            dict(id=image_id, file_name='a.png', width=WIDTH, height=HEIGHT) for image_id in range(len(boxes_by_image))
        ],
        categories=[dict(id=3, name='a'), dict(id=7, name='b')],
        annotations=[dict(box, id=index + 1) for index, box in enumerate(annotations)],
    )
    Path('val.json').write_text(json.dumps(content))


def make_annotation(x, y, w, h, category_id=3, **extra_fields):
    polygon = [x, y, x + w, y, x + w, y + h, x, y + h]
    return (
        dict(bbox=[x, y, w, h], area=w * h, category_id=category_id, segmentation=[polygon], iscrowd=0) | extra_fields
    )


def evaluate_detector(detect):
    """Return the metrics of `detect`, which maps an image's clipped gt boxes and labels to its detections."""
    dataset = CocoDataset(ann_file='val.json', data_prefix=dict(img='.'), metainfo=dict(classes='ab'), test_mode=True)
    metric = CocoMetric(out_file='detections.json')
    metric.dataset_meta = dataset.metainfo
    for data_info in map(dataset.get_data_info, range(len(dataset))):
        boxes = torch.tensor([box['bbox'] for box in data_info['instances']], dtype=torch.float32).view(-1, 4)
        detections = detect(boxes, torch.tensor([box['bbox_label'] for box in data_info['instances']]))
        metric.process(None, [dict(data_info, ori_shape=(HEIGHT, WIDTH), pred_instances=detections)])
    return metric.evaluate(len(dataset))


def detect_with_noise(boxes, labels):
    boxes = boxes.repeat(3, 1)
    labels = labels.repeat(3)
    boxes = boxes + 0.2 * (torch.rand_like(boxes) - 0.5) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    x = torch.arange(WIDTH) + 0.5
    y = torch.arange(HEIGHT)[:, None] + 0.5
    x1, y1, x2, y2 = boxes[..., None, None].unbind(1)
    masks = (x1 < x) & (x < x2) & (y1 < y) & (y < y2)
    return dict(bboxes=boxes, scores=torch.rand(len(boxes)), labels=labels, masks=masks)


def test_box_and_mask_ap_with_crowds_ignored_boxes_and_boxes_outside_the_image(seed):
    rng = np.random.default_rng(seed)

    def make_random_annotation():
        flags = [{}, {}, {}, dict(iscrowd=1), dict(ignore=1)][rng.integers(5)]
        position = rng.uniform(-30, 110, 2).tolist()
        size = rng.uniform(8, 120, 2).tolist()
        return make_annotation(*position, *size, int(rng.choice([3, 7])), **flags)

    write_annotation_file([[make_random_annotation() for _ in range(count)] for count in (12, 0, 9, 15)])
    metrics = evaluate_detector(detect_with_noise)
    coco_gt = COCO('val.json')
    for iou_type in ('bbox', 'segm'):
        detections = json.loads(Path('detections.json').read_text())
        for record in detections if iou_type == 'segm' else ():
            del record['bbox']  # otherwise pycocotools uses the box's area as the mask's
        evaluator = COCOeval(coco_gt, coco_gt.loadRes(detections), iou_type)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        assert 0.05 < evaluator.stats[0] < 0.95
        assert [metrics[f'coco/{iou_type}_mAP{suffix}'] for suffix in METRIC_SUFFIXES] == pytest.approx(
            evaluator.stats[:6], abs=1e-6
        )


def detect_perfectly(boxes, labels):
    return dict(bboxes=boxes, scores=torch.linspace(1, 0.5, len(boxes)), labels=labels)


def test_a_gt_box_partly_outside_the_image_is_evaluated_unclipped():
    write_annotation_file(
        [[make_annotation(-28, 0, 100, 50)]]
    )  # its clipped part has an IoU of 0.72, and passes five thresholds
    assert evaluate_detector(detect_perfectly)['coco/bbox_mAP'] == pytest.approx(0.5)


def test_perfect_detections_of_150_objects_score_one():
    write_annotation_file([[make_annotation(10 * column, 10 * row, 8, 8) for column in range(15) for row in range(10)]])
    assert evaluate_detector(detect_perfectly)['coco/bbox_mAP'] == pytest.approx(1)
