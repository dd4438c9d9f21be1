import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert

from ga_plugin.evaluation.coco_metric import CocoMetric
from ga_plugin.evaluation.proposal_metrics import ProposalRecall
from tests.builders import generate_random_bboxes


def make_data_sample(image_id, num_boxes, num_detections):
    """Return gt boxes with a crowd and mask areas, and detections that are noisy copies of them."""
    boxes = generate_random_bboxes(12, 400, 500, min_size=10)
    labels = torch.randint(3, (12,))
    source_inds = torch.randint(12, (num_detections,))
    noise = 0.4 * (torch.rand(num_detections, 4) - 0.5) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)[source_inds]
    instances = [
        dict(bbox=box, bbox_label=label, ignore_flag=int(index == 5), area=0.7 * (box[2] - box[0]) * (box[3] - box[1]))
        for index, (box, label) in enumerate(zip(boxes[:num_boxes].tolist(), labels.tolist(), strict=False))
    ]
    detections = dict(bboxes=boxes[source_inds] + noise, scores=torch.rand(num_detections), labels=labels[source_inds])
    proposals = {**detections, 'labels': 0 * detections['labels']}
    return dict(img_id=image_id, instances=instances, pred_instances=detections, pred_proposals=proposals)


def compute_metric_values(metric, data_samples):
    metric.dataset_meta = dict(classes=('a', 'b', 'c', 'unused'))
    metric.process(None, data_samples)
    return list(metric.evaluate(len(data_samples)).values())


def compute_pycocotools_stats(data_samples, **params):
    def convert_to_xywh(xyxy):
        return box_convert(torch.as_tensor(xyxy, dtype=torch.float64), 'xyxy', 'xywh').tolist()

    annotations = [
        dict(image_id=data_sample['img_id'], category_id=box['bbox_label'], bbox=convert_to_xywh(box['bbox']))
        | dict(area=box['area'], iscrowd=box['ignore_flag'])
        for data_sample in data_samples
        for box in data_sample['instances']
    ]
    coco_gt = COCO()
    coco_gt.dataset = dict(
        info={},
        images=[dict(id=data_sample['img_id']) for data_sample in data_samples],
        categories=[dict(id=label) for label in range(4)],
        annotations=[dict(box, id=index + 1) for index, box in enumerate(annotations)],
    )
    coco_gt.createIndex()
    detections = [
        dict(image_id=data_sample['img_id'], bbox=convert_to_xywh(box), score=float(score), category_id=int(label))
        for data_sample in data_samples
        for box, score, label in zip(*data_sample['pred_instances'].values(), strict=True)
    ]
    evaluator = COCOeval(coco_gt, coco_gt.loadRes(detections), 'bbox')
    vars(evaluator.params).update(params)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator.stats


@pytest.fixture
def data_samples(seed):
    return [
        make_data_sample(9, 12, 1200),
        make_data_sample(4, 7, 350),
        make_data_sample(2**40, 0, 20),
        make_data_sample(5, 3, 0),
    ]


def test_recall_equals_that_of_pycocotools(data_samples):
    expected = compute_pycocotools_stats(data_samples, useCats=0, maxDets=[100, 300, 1000])[6:]
    assert expected[0] < expected[2]
    np.testing.assert_allclose(compute_metric_values(ProposalRecall(), data_samples), expected, atol=1e-12)


def test_ap_equals_that_of_pycocotools(data_samples):
    np.testing.assert_allclose(
        compute_metric_values(CocoMetric(), data_samples), compute_pycocotools_stats(data_samples)[:6], atol=1e-12
    )


@pytest.mark.parametrize('metric', [CocoMetric, ProposalRecall])
def test_metrics_are_zero_without_detections_and_undefined_without_gt_boxes(metric):
    assert compute_metric_values(metric(), [make_data_sample(1, 4, 0)])[:3] == [0, 0, 0]
    assert set(compute_metric_values(metric(), [make_data_sample(1, 0, 5)])) == {-1}


def test_curves_equal_hand_computed_values():
    boxes = torch.tensor([[0.0, 0, 100, 100], [0, 0, 100, 72], [0, 0, 100, 20], [200, 0, 300, 61]])
    instances = [dict(bbox=box, bbox_label=0, ignore_flag=0) for box in ([0, 0, 100, 100], [200, 0, 300, 100])]
    proposals = dict(bboxes=boxes, scores=torch.linspace(1, 0.5, 4), labels=torch.zeros(4))
    curves = compute_metric_values(
        ProposalRecall(curves=True), [dict(img_id=1, instances=instances, pred_proposals=proposals)]
    )[6:]
    assert curves[0::2] == [1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]
    assert curves[1::2] == [0, 0, 1, 0, 1, 0, 0, 0, 0, 1]
