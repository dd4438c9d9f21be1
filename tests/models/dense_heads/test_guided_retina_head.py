import pytest
import torch
from torchvision.ops import box_iou, deform_conv2d

from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.models.dense_heads.guided_retina_head import GuidedRetinaHead
from tests.builders import STRIDES, build_data_sample, generate_pyramid, generate_random_bboxes
from tests.models.dense_heads.test_guided_rpn_head import DEVICES, assert_finite_training_step


def build_small_head(channels=8, **options):
    return GuidedRetinaHead(3, channels, channels, stacked_convs=1, anchor_generator=dict(strides=STRIDES), **options)


def test_sparse_outputs_and_gradients_equal_those_of_dense_convolutions(seed):
    head = build_small_head()
    feats = generate_pyramid(70, 100, batch_size=2)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    dense_outputs = head.forward_dense(feats, [(70, 100)] * 2)
    flat_inds = torch.randperm(dense_outputs.grid.total_cells)[:150]
    sparse = torch.cat(head._forward_sparse(dense_outputs, flat_inds), dim=2)[:, 0]

    def forward_dense_branch(feat, tower, layer, output):
        offsets = layer.conv_offset(head.conv_shape(head.reg_convs(feat)).detach())
        return output(deform_conv2d(tower(feat), offsets, layer.conv_adaption.weight, padding=1).relu())

    branches = [
        (head.cls_convs, head.feature_adaption_cls, head.retina_cls),
        (head.reg_convs, head.feature_adaption_reg, head.retina_reg),
    ]
    dense_maps = [torch.cat([forward_dense_branch(feat, *branch) for branch in branches], dim=1) for feat in feats]
    expected = flatten_pyramid(dense_maps)[flat_inds]
    torch.testing.assert_close(sparse, expected, atol=1e-4, rtol=1e-4)
    parameters = [parameter for branch in branches for module in branch for parameter in module.parameters()]
    gradients = (torch.autograd.grad(output.sin().mean(), parameters) for output in (sparse, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_only_kept_cells_and_their_neighbors_are_adapted():
    head = build_small_head(max_kept=0.01)
    adapted_counts = []
    head.feature_adaption_cls.register_forward_hook(lambda layer, inputs, output: adapted_counts.append(len(output)))
    (detections,) = head.predict(generate_pyramid(256, 256), [build_data_sample([], 256, 256)])
    assert detections.kept < adapted_counts[0] / 5456 <= 9 * detections.kept < 0.1


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize('output', [-50, 0, 50])
@pytest.mark.parametrize('loss', ['GIoULoss', 'SmoothL1Loss'])
def test_training_is_finite_with_extreme_anchors_in_mixed_precision(device, output, loss):
    head = build_small_head(loss_bbox=dict(type=loss), train_cfg=dict(positive_at_centers=True)).to(device)
    for layer in (head.conv_shape, head.retina_reg):
        torch.nn.init.constant_(layer.bias, output)
    data_samples = [
        build_data_sample(boxes, 96, 128).to(device)
        for boxes in (generate_random_bboxes(20, 96, 128, min_size=0.5), [])
    ]
    with torch.autocast(device):
        losses, _ = assert_finite_training_step(
            head, [feat.to(device) for feat in generate_pyramid(96, 128, batch_size=2)], data_samples
        )
    assert losses['loss_bbox'] > 0


@pytest.mark.parametrize('loss', ['FocalLoss', 'QualityFocalLoss'])
def test_no_boxes_and_no_cells_leave_every_weight_in_the_graph(loss):
    head = build_small_head(loc_filter_thr=1, min_kept=0, loss_cls=dict(type=loss), loss_bbox=dict(type='GIoULoss'))
    _, (detections,) = assert_finite_training_step(head, generate_pyramid(64, 64), [build_data_sample([], 64, 64)])
    assert len(detections) == 0


def test_head_learns_classes_and_boxes_with_giou():
    boxes = torch.tensor([[20.0, 20, 100, 36], [80, 60, 104, 124]])
    head = build_small_head(16, quick_start=True, loss_bbox=dict(type='GIoULoss'))
    feats = generate_pyramid(128, 128, channels=16)
    data_samples = [build_data_sample(boxes, 128, 128)]
    data_samples[0].gt_instances.labels = torch.tensor([2, 1])
    optimizer = torch.optim.Adam(head.parameters(), lr=0.002)
    for _ in range(120):
        optimizer.zero_grad()
        sum(head.loss(feats, data_samples).values()).backward()
        optimizer.step()
    (detections,) = head.predict(feats, data_samples)
    ious, gt_inds = box_iou(detections.bboxes[:2], boxes).max(1)
    assert ious.min() > 0.7
    assert sorted(zip(gt_inds.tolist(), detections.labels[:2].tolist(), strict=True)) == [(0, 2), (1, 1)]
