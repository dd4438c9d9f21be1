"""Compare COCO evaluators, and time CocoMetric and ProposalRecall, on 5,000 generated images of 80 classes.

pip install faster-coco-eval && python benchmarks/evaluators.py
"""

import contextlib
import io
import time
from typing import Any

import faster_coco_eval
import hotcoco
import numpy as np
import torch
from pycocotools import coco, cocoeval

from ga_plugin.evaluation.coco_metric import CocoMetric
from ga_plugin.evaluation.proposal_metrics import ProposalRecall

NUM_IMAGES = 5000
NUM_CLASSES = 80
BBOXES_PER_IMAGE = 7
LIBRARIES = {
    'pycocotools': (coco.COCO, cocoeval.COCOeval),
    'faster-coco-eval': (faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster),
    'hotcoco': (hotcoco.COCO, hotcoco.COCOeval),
}


def generate_predictions(
    gt_bboxes: torch.Tensor, labels: torch.Tensor, num_predictions: int
) -> dict[str, torch.Tensor]:
    gt_inds = torch.randint(BBOXES_PER_IMAGE, (num_predictions,))
    noise = (torch.rand(num_predictions, 4) - 0.5) * 0.6 * (gt_bboxes[:, 2:] - gt_bboxes[:, :2]).repeat(1, 2)[gt_inds]
    return {'bboxes': gt_bboxes[gt_inds] + noise, 'scores': torch.rand(num_predictions), 'labels': labels[gt_inds]}


def generate_data_sample(image_id: int) -> dict[str, Any]:
    top_left = torch.rand(BBOXES_PER_IMAGE, 2) * 400
    labels = torch.randint(NUM_CLASSES, (BBOXES_PER_IMAGE,))
    gt_bboxes = torch.cat([top_left, top_left + 8 * 30 ** torch.rand(BBOXES_PER_IMAGE, 2)], dim=1)
    pairs = zip(gt_bboxes.tolist(), labels.tolist(), strict=True)
    return {
        'img_id': image_id,
        'instances': [{'bbox': bbox, 'bbox_label': label, 'ignore_flag': 0} for bbox, label in pairs],
        'pred_instances': generate_predictions(gt_bboxes, labels, 100),
        'pred_proposals': generate_predictions(gt_bboxes, 0 * labels, 1000),
    }


def build_annotation(image_id: int, bbox: list[float], label: int) -> dict[str, Any]:
    width, height = bbox[2] - bbox[0], bbox[3] - bbox[1]
    return {'image_id': image_id, 'category_id': label + 1, 'bbox': [*bbox[:2], width, height], 'area': width * height}


def main() -> None:
    torch.manual_seed(0)
    data_samples = [generate_data_sample(image_id + 1) for image_id in range(NUM_IMAGES)]
    annotations = [
        build_annotation(sample['img_id'], instance['bbox'], instance['bbox_label'])
        for sample in data_samples
        for instance in sample['instances']
    ]
    dataset = {
        'info': {},
        'images': [{'id': sample['img_id'], 'width': 640, 'height': 640, 'file_name': ''} for sample in data_samples],
        'categories': [{'id': label + 1, 'name': str(label)} for label in range(NUM_CLASSES)],
        'annotations': [{**annotation, 'id': index + 1, 'iscrowd': 0} for index, annotation in enumerate(annotations)],
    }
    for name, (coco_class, evaluator_class) in LIBRARIES.items():
        predictions = [
            {**build_annotation(sample['img_id'], bbox, label), 'score': score}
            for sample in data_samples
            for bbox, score, label in zip(
                *(column.tolist() for column in sample['pred_instances'].values()), strict=True
            )
        ]
        start_time = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            coco_gt = coco_class() if coco_class is coco.COCO else coco_class(dataset)
            if coco_class is coco.COCO:
                coco_gt.dataset = dataset
                coco_gt.createIndex()
            evaluator = evaluator_class(coco_gt, coco_gt.loadRes(predictions), 'bbox')
            evaluator.evaluate()
            evaluator.accumulate()
            evaluator.summarize()
        print(f'{name}: {time.perf_counter() - start_time:.1f} s, AP {np.round(evaluator.stats[:6], 10).tolist()}')
    for metric in (CocoMetric(), ProposalRecall()):
        metric.dataset_meta = {'classes': range(NUM_CLASSES)}
        start_time = time.perf_counter()
        metric.process(None, data_samples)
        values = np.round(list(metric.evaluate(NUM_IMAGES).values()), 10).tolist()
        print(f'{type(metric).__name__}: {time.perf_counter() - start_time:.1f} s, {values}')


if __name__ == '__main__':
    main()
