"""Compare with MMDetection's guided head, whose target and loss code runs without compiled operators."""

import torch
from mmdet.models.losses.iou_loss import bounded_iou_loss as mmdet_bounded_iou_loss
from mmdet.registry import MODELS
from mmengine.config import Config

from ga_plugin import GuidedAnchorHead
from ga_plugin.benchmark.workloads import MMDET_GUIDED_CONFIG
from ga_plugin.core.boxes import Boxes
from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.core.location_targets import build_location_targets
from ga_plugin.core.losses import compute_bounded_iou_loss
from tests.builders import build_data_sample, build_pyramid_grid, generate_pyramid, generate_random_bboxes


def build_mmdet_head():
    model_cfg = Config.fromfile(MMDET_GUIDED_CONFIG).model
    return MODELS.build(dict(model_cfg.rpn_head, num_classes=1, train_cfg=model_cfg.train_cfg.rpn))


def test_parameters_have_the_same_names_and_shapes():
    actual, expected = (
        {name: value.shape for name, value in head.state_dict().items()}
        for head in (GuidedAnchorHead(256), build_mmdet_head())
    )
    assert actual == expected


def test_location_targets_of_a_box_are_the_same(seed):
    # One box per image, since in MMDetection a later box's ignore region overwrites an earlier box's center region.
    boxes = generate_random_bboxes(12, 448, 448, min_size=8).split(1)
    sizes = [feat.shape[2:] for feat in generate_pyramid(512, 512)]
    labels, weights, _ = build_mmdet_head().ga_loc_targets(
        [build_data_sample(box, 512, 512).gt_instances for box in boxes], sizes
    )
    base_sizes = GuidedAnchorHead(8).prior_generator.get_guided_base_sizes('cpu')
    actual = build_location_targets(
        build_pyramid_grid(512, 512, batch_size=12), Boxes.from_xyxy_list(boxes), base_sizes, 0.2, 0.5
    )
    assert torch.equal(actual.center_mask.float(), flatten_pyramid(labels)[:, 0])
    assert torch.equal(actual.center_mask + 0.1 * actual.outside_mask, flatten_pyramid(weights)[:, 0])


def test_bounded_iou_is_the_same_in_width_and_height(seed):
    anchors = generate_random_bboxes(50, 300, 300)
    boxes = generate_random_bboxes(50, 300, 300)
    actual = compute_bounded_iou_loss(anchors[:, 2:] - anchors[:, :2], boxes[:, 2:] - boxes[:, :2], beta=0.2)
    torch.testing.assert_close(actual, mmdet_bounded_iou_loss(anchors, boxes, eps=0, reduction='none')[:, 2:])
