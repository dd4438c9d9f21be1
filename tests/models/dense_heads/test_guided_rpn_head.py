import itertools

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torchvision.ops import box_iou, deform_conv2d

from ga_plugin import GuidedAnchorHead
from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.core.stems import STEM_TYPES
from ga_plugin.errors import InputError
from ga_plugin.models.roi_heads.roi_extractor import RoIExtractor
from tests.builders import build_data_sample, generate_pyramid, generate_random_bboxes

BRANCH_OPTIONS = [
    dict(zip(('with_location', 'with_shape', 'with_adaption'), values, strict=True))
    for values in itertools.product([True, False], repeat=3)
]
DEVICES = ['cpu', *(['cuda'] if torch.cuda.is_available() else [])]


def build_randomized_head(**options):
    """Build a head whose weights are large enough that its outputs differ between cells."""
    head = GuidedAnchorHead(8, 8, **options)
    for parameter in head.parameters():
        if parameter.dim() > 1:
            torch.nn.init.normal_(parameter, std=0.2)
    return head


def assert_finite_training_step(head, feats, data_samples):
    losses, proposals = head.loss_and_predict(feats, data_samples)
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values())
    for name, parameter in head.named_parameters():  # distributed training needs each one in the graph
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name
    assert all(instances.bboxes.isfinite().all() and not instances.bboxes.requires_grad for instances in proposals)
    return losses, proposals


@pytest.mark.parametrize('stem', STEM_TYPES)
@pytest.mark.parametrize('branch_options', BRANCH_OPTIONS)
def test_each_branch_can_be_disabled(stem, branch_options):
    head = build_randomized_head(stem=stem, **branch_options)
    losses, (proposals,) = assert_finite_training_step(
        head, generate_pyramid(96, 128), [build_data_sample(generate_random_bboxes(5, 96, 128, 16), 96, 128)]
    )
    assert ('loss_rpn_loc' in losses) == branch_options['with_location'] == (proposals.kept <= 0.1)
    assert ('loss_rpn_shape' in losses) == branch_options['with_shape']
    assert (head.feature_adaption.conv_offset is not None) == (
        branch_options['with_adaption'] and branch_options['with_shape']
    )


@pytest.mark.parametrize('stem', STEM_TYPES)
@pytest.mark.parametrize('score_with_location', [False, True])
def test_proposals_equal_those_of_a_dense_head_at_the_kept_cells(stem, score_with_location):
    test_cfg = dict(nms=dict(iou_threshold=1), min_bbox_size=-1)
    head = build_randomized_head(
        stem=stem, loc_filter_thr=0, score_with_location=score_with_location, test_cfg=test_cfg
    )
    feats = [feat / 4 for feat in generate_pyramid(96, 128)]  # no score saturates
    (instances,) = head.predict(feats, [build_data_sample([], 96, 128)])

    output_maps = []
    for feat, stride in zip(feats, (4, 8, 16, 32, 64), strict=True):
        stem_feat = feat if stem == 'none' else head.rpn_conv(feat).relu()
        shape = head.conv_shape(stem_feat)
        layer = head.feature_adaption
        source = stem_feat if stem == 'full' else feat
        adapted = deform_conv2d(source, layer.conv_offset(shape), layer.conv_adaption.weight, padding=1).relu()
        centers = stride * torch.stack(torch.meshgrid(*map(torch.arange, feat.shape[:1:-1]), indexing='xy'))[None]
        half_sizes = 4 * stride * (0.14 * shape).exp()
        outputs = [
            head.conv_loc(stem_feat),
            head.conv_cls(adapted),
            centers - half_sizes,
            centers + half_sizes,
            head.conv_reg(adapted),
        ]
        output_maps.append(torch.cat(outputs, dim=1))
    flat_outputs = flatten_pyramid(output_maps)
    selected_outputs = flat_outputs[flat_outputs[:, 0].topk(len(flat_outputs) // 10).indices]
    scores, order = (selected_outputs[:, 1].sigmoid() * selected_outputs[:, 0].sigmoid() ** score_with_location).sort(
        descending=True
    )
    selected_outputs = selected_outputs[order]
    torch.testing.assert_close(instances.scores, scores)
    expected = head.bbox_coder.decode(selected_outputs[:, 2:6], selected_outputs[:, 6:], max_shape=(96, 128))
    is_same_box = (instances.bboxes[:, None] - expected).abs().amax(2) < 1e-3
    assert (is_same_box & torch.isclose(scores[:, None], scores)).any(1).all()  # equal scores may swap


@pytest.mark.parametrize('device', DEVICES)
def test_batched_predictions_equal_single_image_predictions(seed, device):
    head = build_randomized_head(loc_filter_thr=0.03).to(device)
    feats = [feat.to(device) for feat in generate_pyramid(128, 160, batch_size=3)]
    data_samples = [build_data_sample([], *shape) for shape in ((128, 160), (60, 160), (128, 45))]
    for index, batched in enumerate(head.predict(feats, data_samples)):
        (single,) = head.predict([feat[index : index + 1] for feat in feats], [data_samples[index]])
        assert len(single) > 0
        assert batched.kept == single.kept
        torch.testing.assert_close(batched.bboxes, single.bboxes, atol=1e-3, rtol=0)
        torch.testing.assert_close(batched.scores, single.scores)


@pytest.mark.parametrize('boxes', [[], [10, 10, 50, 40]])
@pytest.mark.parametrize('balanced', [False, True])
def test_head_trains_and_predicts_with_an_empty_loc_mask(boxes, balanced):
    head = GuidedAnchorHead(8, 8, loc_filter_thr=1, min_kept=0, train_cfg=dict(balance_shapes=balanced))
    losses, proposals = assert_finite_training_step(
        head, generate_pyramid(64, 64, batch_size=2), [build_data_sample(boxes, 64, 64), build_data_sample([], 64, 64)]
    )
    assert [len(instances) for instances in proposals] == [0, 0]
    assert (losses['loss_rpn_bbox'] > 0) == bool(boxes)  # a gt box outside loc_mask still has positives


@pytest.mark.parametrize('output', [-50, 50])
@pytest.mark.parametrize('balanced', [False, True])
def test_extreme_shapes_and_boxes_stay_finite(output, balanced):
    head = GuidedAnchorHead(8, 8, train_cfg=dict(balance_shapes=balanced))
    torch.nn.init.constant_(head.conv_shape.bias, output)
    boxes = [[3, 3, 4, 4], [0, 10, 40, 10.4], [5, 5, 5, 20], [0, 0, 40, 30]]
    assert_finite_training_step(head, generate_pyramid(30, 40, batch_size=33), [build_data_sample(boxes, 30, 40)] * 33)


@pytest.mark.parametrize('device', DEVICES)
def test_geometry_is_float32_under_autocast(device):
    head = build_randomized_head(train_cfg=dict(balance_shapes=True)).to(device)
    feats = [feat.to(device) for feat in generate_pyramid(800, 1000)]
    with torch.autocast(device, torch.float16 if device == 'cuda' else torch.bfloat16):
        losses, (proposals,) = assert_finite_training_step(
            head, feats, [build_data_sample([0, 0, 1000, 800], 800, 1000).to(device)]
        )
    assert {proposals.bboxes.dtype, *(loss.dtype for loss in losses.values())} == {torch.float32}


@pytest.mark.parametrize('branch_options', BRANCH_OPTIONS)
def test_no_tensor_is_created_on_the_default_device(branch_options):
    """With 'meta' as the default, a tensor that is not created on its inputs' device is a meta tensor."""

    class MetaTensorGuard(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.tensor and args == (1,) and kwargs in (None, {}):
                kwargs = dict(device='cpu')  # torchvision's NMS creates this constant, and then moves it
            result = function(*args, **(kwargs or {}))
            assert not (isinstance(result, torch.Tensor) and result.is_meta), function
            return result

    head = build_randomized_head(train_cfg=dict(allowed_border=0, balance_shapes=True), **branch_options)
    feats = generate_pyramid(96, 128, batch_size=2)
    data_samples = [build_data_sample(generate_random_bboxes(5, 96, 128), 96, 128)] * 2
    rois = torch.tensor([[1.0, 5, 5, 60, 70]])
    with torch.device('meta'), MetaTensorGuard():
        head.loss_and_predict(feats, data_samples)
        head.predict(feats, data_samples, rescale=True)
        RoIExtractor()(feats[:4], rois)


def test_head_learns_object_locations_and_shapes():
    boxes = torch.tensor([[20.0, 20, 100, 36], [80, 60, 104, 124]])
    head = GuidedAnchorHead(32, 32)
    feats = generate_pyramid(128, 128, channels=32)
    data_samples = [build_data_sample(boxes, 128, 128)]
    optimizer = torch.optim.Adam(head.parameters(), lr=0.005)
    for _ in range(100):
        optimizer.zero_grad()
        sum(head.loss(feats, data_samples).values()).backward()
        optimizer.step()

    dense_outputs = head.forward_dense(feats, [(128, 128)])
    center_flat_inds = torch.tensor([7 * 32 + 15, 23 * 32 + 23])
    assert dense_outputs.loc_logits[center_flat_inds].sigmoid().min() > 0.5
    assert dense_outputs.loc_logits.sigmoid().median() < 0.05
    assert box_iou(head.generate_anchors(dense_outputs, center_flat_inds).to_xyxy(), boxes).diag().min() > 0.8
    assert box_iou(head.predict(feats, data_samples)[0].bboxes[:10], boxes).amax(0).min() > 0.8


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(anchor_generator=dict(type='AnchorGenerator')), "needs 'ga_plugin.AnchorGenerator'"),
        (dict(loss_loc=dict(type='FocalLoss')), "needs 'ga_plugin.LocationLoss'"),
        (dict(train_cfg=dict(assigner=dict(type='ATSSAssigner'))), "needs 'ga_plugin.MaskedRPNAssigner'"),
        (dict(train_cfg=dict(assigner=dict(type='MaxIoUAssigner', ignore_iof_thr=0.5))), 'supports only -1'),
        (dict(train_cfg=dict(centre_ratio=0.1)), "nearest valid name is 'center_ratio'"),
        (dict(test_cfg=dict(nms=dict(type='soft_nms'))), "supports only 'nms'"),
        (dict(stem='narow'), "nearest valid name is 'narrow'"),
        (dict(max_kept=10), 'from 0 to 1'),
        (dict(deform_groups=3), 'must divide'),
    ],
)
def test_an_unsupported_setting_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        GuidedAnchorHead(8, 8, **options)


@pytest.mark.parametrize('positive_at_centers', [False, True])
def test_an_unmatched_gt_box_has_a_bbox_loss_only_with_positive_at_centers(positive_at_centers):
    head = GuidedAnchorHead(8, 8, train_cfg=dict(positive_at_centers=positive_at_centers))
    assert (
        head.loss(generate_pyramid(64, 64), [build_data_sample([30, 30, 36, 36], 64, 64)])['loss_rpn_bbox'] > 0
    ) == positive_at_centers


@pytest.mark.parametrize('loss', ['loss_rpn_loc', 'loss_rpn_shape', 'loss_rpn_cls', 'loss_rpn_bbox'])
def test_balance_shapes_increases_the_gradient_fraction_of_a_rare_shape(loss):
    lines = [[8, top, 168, top + 10] for top in range(4, 160, 12)]
    data_samples = [build_data_sample([*lines, [400, 64, 416, 80]], 160, 448)]
    feats = generate_pyramid(160, 448)

    def compute_square_gradient_fraction(balanced):
        torch.manual_seed(0)
        settings = dict(balance_shapes=balanced, positive_at_centers=True)
        head = GuidedAnchorHead(8, 8, stem='none', min_kept=0, max_kept=0, train_cfg=settings)
        value = head.loss([feat.requires_grad_() for feat in feats], data_samples)[loss]
        by_column = torch.autograd.grad(value, feats[0])[0].abs().sum((0, 1, 2))
        return by_column[90:].sum() / by_column.sum()

    assert compute_square_gradient_fraction(True) > 3 * compute_square_gradient_fraction(False)


def test_quality_focal_loss_target_is_the_iou_of_the_refined_box():
    head = GuidedAnchorHead(8, loss_cls=dict(type='QualityFocalLoss', beta=0), loss_bbox=dict(type='GIoULoss'))
    logits = torch.zeros(2, 1, requires_grad=True)
    anchors = torch.tensor([[0.0, 0, 10, 10]])
    losses = head.anchor_losses(
        logits,
        deltas=torch.zeros(1, 4),
        anchors=anchors,
        gt_bboxes=anchors * 2,
        gt_labels=torch.tensor([0]),
        weights=torch.ones(1),
        pos_weight=1.0,
        avg_factor=1,
    )
    assert losses['bbox'].item() == pytest.approx(0.75)
    assert torch.autograd.grad(losses['cls'], logits)[0][:, 0].tolist() == pytest.approx([0.5 - 0.25, 0.5 - 0])


def test_training_without_the_location_mask_equals_keeping_every_cell():
    unmasked_head = build_randomized_head(train_cfg=dict(use_loc_mask=False))
    dense_head = build_randomized_head(min_kept=1)
    dense_head.load_state_dict(unmasked_head.state_dict())
    feats = generate_pyramid(96, 128)
    data_samples = [build_data_sample(generate_random_bboxes(5, 96, 128, 16), 96, 128)]
    torch.manual_seed(1)
    losses, (proposals,) = unmasked_head.loss_and_predict(feats, data_samples)
    torch.manual_seed(1)
    expected_losses, (expected_proposals,) = dense_head.loss_and_predict(feats, data_samples)

    for name in ('loss_rpn_cls', 'loss_rpn_bbox', 'loss_rpn_loc', 'loss_rpn_shape'):
        torch.testing.assert_close(losses[name], expected_losses[name])
    torch.testing.assert_close(proposals.bboxes, expected_proposals.bboxes)
    assert unmasked_head.predict(feats, data_samples)[0].kept <= 0.1


def test_initial_weights_have_the_scales_of_the_published_models():
    head = GuidedAnchorHead(64, 64)
    assert head.feature_adaption.conv_offset.weight.std().item() == pytest.approx(0.1, rel=0.25)
    assert head.feature_adaption.conv_adaption.weight.std().item() == pytest.approx(0.01, rel=0.05)
