"""The presets' second stage. Most tests set its output layers to constants, so that the results are known exactly."""

import pytest
import torch
from mmengine.structures import InstanceData
from torch import nn

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.feature_transforms import FeatureSpec
from ga_plugin.models.necks.light_pyramid import STRIDES, Pyramid
from ga_plugin.models.roi_heads.edge_roi_head import EdgeRoIHead, _pool_backbone_feat
from tests.builders import build_data_sample

IMAGE_SIZE = 128
CHANNELS = 8
CLASS_PROBS = torch.tensor([0.1, 0.6, 0.3])  # two classes, then the background
PREDICTED_IOU = 0.8
EDGE_SHIFT = 2.0
BBOX = [20.0, 20, 60, 60]
DISTANT_BBOX = [80.0, 70, 120, 110]


class ConstantRefineHead(nn.Module):
    def forward(self, roi_feats, coarse_bboxes):
        return coarse_bboxes + EDGE_SHIFT, torch.full([len(coarse_bboxes)], PREDICTED_IOU).logit()


def build_head(proposal_power=0.5, **test_cfg):
    train_cfg = dict(
        assigner=dict(pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0.5), sampler=dict(num=16), edge_examples=4
    )
    specs = FeatureSpec(CHANNELS, 4, 2), FeatureSpec(CHANNELS, 16, 8)
    widths = dict(fc_out_channels=16, edge_channels=8)
    return EdgeRoIHead(
        2, CHANNELS, *specs, test_cfg, train_cfg, proposal_power=proposal_power, use_bfloat16=False, **widths
    )


def build_constant_head(**options):
    head = build_head(**options).requires_grad_(False)
    for parameter in (head.fc_cls.weight, head.fc_reg.weight, head.fc_reg.bias):
        parameter.zero_()
    head.fc_cls.bias.copy_(CLASS_PROBS.log())
    head.edges = ConstantRefineHead()
    return head


def build_pyramid(image_count=1):
    sides = [IMAGE_SIZE // stride for stride in (4, 16, *STRIDES)]
    detail_feat, last_feat, *levels = (torch.randn(image_count, CHANNELS, side, side) for side in sides)
    return Pyramid(tuple(levels), detail_feat, last_feat)


def build_proposals(bboxes, scores):
    return InstanceData(bboxes=torch.tensor(bboxes).view(-1, 4), scores=torch.tensor(scores))


def predict_detections(head, *proposals):
    data_samples = [build_data_sample([], IMAGE_SIZE, IMAGE_SIZE) for _ in proposals]
    return head.predict(build_pyramid(len(proposals)), proposals, data_samples)


@pytest.mark.parametrize('proposal_power', [0, 0.5, 1])
def test_the_score_is_the_product_of_class_probability_iou_and_proposal_score(proposal_power):
    head = build_constant_head(proposal_power=proposal_power)
    (detections,) = predict_detections(head, build_proposals([BBOX], [0.25]))
    assert detections.labels.tolist() == [1, 0]
    torch.testing.assert_close(detections.scores, CLASS_PROBS[[1, 0]] * PREDICTED_IOU * 0.25**proposal_power)
    torch.testing.assert_close(detections.bboxes, torch.tensor([BBOX, BBOX]) + EDGE_SHIFT)


def test_a_box_below_refine_thr_keeps_its_coarse_edges_and_gets_an_iou_of_one_half():
    (detections,) = predict_detections(build_constant_head(refine_thr=0.3), build_proposals([BBOX], [1.0]))
    torch.testing.assert_close(detections.scores, torch.tensor([0.6 * PREDICTED_IOU, 0.1 * 0.5]))
    torch.testing.assert_close(detections.bboxes, torch.tensor([BBOX, BBOX]) + torch.tensor([[EDGE_SHIFT], [0]]))


def test_score_thr_applies_to_the_reported_score():
    (detections,) = predict_detections(build_constant_head(score_thr=0.09), build_proposals([BBOX], [1.0]))
    assert detections.labels.tolist() == [1]  # class 0 scores 0.1 before the IoU factor, and 0.08 after it


def test_a_suppressed_box_votes_in_proportion_to_its_score():
    proposals = build_proposals([BBOX, [23.0, 23, 63, 63]], [1.0, 0.25])
    (detections,) = predict_detections(build_constant_head(score_thr=0.2), proposals)
    torch.testing.assert_close(detections.bboxes, torch.tensor([BBOX]) + 1 + EDGE_SHIFT)  # weights of 2/3 and 1/3


def test_nms_and_max_per_img_apply_per_image():
    proposals = build_proposals([BBOX, DISTANT_BBOX], [1.0, 0.25])
    results = predict_detections(build_constant_head(max_per_img=3), proposals, build_proposals([], []), proposals)
    assert [detections.labels.tolist() for detections in results] == [[1, 1, 0], [], [1, 1, 0]]


def test_refined_boxes_are_clipped_to_the_image():
    (detections,) = predict_detections(build_constant_head(), build_proposals([[90.0, 90, 127, 127]], [1.0]))
    torch.testing.assert_close(detections.bboxes[0], torch.tensor([92.0, 92, IMAGE_SIZE, IMAGE_SIZE]))


@pytest.mark.parametrize('gt_bboxes', [[BBOX], []], ids=['one gt box', 'no gt boxes'])
def test_every_parameter_gets_a_finite_gradient(gt_bboxes):
    head = build_head()
    proposals = build_proposals([BBOX, DISTANT_BBOX], [1.0, 1.0])
    losses = head.loss(build_pyramid(), [proposals], [build_data_sample(gt_bboxes, IMAGE_SIZE, IMAGE_SIZE)])
    assert losses.keys() == {'loss_cls', 'loss_bbox', 'loss_edges', 'loss_quality'}
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


@pytest.mark.parametrize(('ignores_proposal', 'expected_labels'), [(False, [1, 2]), (True, [1])])
def test_the_classification_targets_are_the_gt_label_and_the_background(ignores_proposal, expected_labels):
    data_sample = build_data_sample([BBOX], IMAGE_SIZE, IMAGE_SIZE)
    data_sample.gt_instances.labels = torch.tensor([1])
    if ignores_proposal:
        data_sample.ignored_instances = InstanceData(bboxes=torch.tensor([DISTANT_BBOX]))
    losses = build_constant_head().loss(build_pyramid(), [build_proposals([DISTANT_BBOX], [1.0])], [data_sample])
    torch.testing.assert_close(losses['loss_cls'], -2 * CLASS_PROBS[expected_labels].log().sum() / 16)


@pytest.mark.parametrize('origin', [0.5, 2, 3.5])
def test_pooling_reads_the_last_channels_at_the_cell_origin(origin):
    cell_x = (origin + 4 * torch.arange(32.0)).expand(32, 32)
    feat = torch.stack([torch.zeros_like(cell_x), cell_x, cell_x.T])[None]
    boxes = Boxes.from_xyxy_list([torch.tensor([DISTANT_BBOX])])
    pooled = _pool_backbone_feat(feat, FeatureSpec(2, 4, origin), boxes, output_size=1, sampling_ratio=2)
    torch.testing.assert_close(pooled.flatten(), boxes.centers[0])
