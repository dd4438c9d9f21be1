import pytest
import torch
from mmdet.models.task_modules import AnchorGenerator
from torchvision.ops import box_iou

from ga_plugin.core.anchor_fit import compute_max_ious, fit_anchors
from ga_plugin.core.boxes import Boxes, compute_iou
from tests.builders import generate_random_bboxes


@pytest.mark.parametrize('offset', [0, 0.5])
def test_max_ious_equal_those_of_the_dense_anchor_grid(seed, offset):
    generator = AnchorGenerator([4, 16], [0.2, 1], [3, 8], center_offset=offset)
    boxes = generate_random_bboxes(40, 120, 120)
    anchors = torch.cat(generator.grid_priors([(40, 40), (10, 10)], device='cpu'))
    base_anchors = Boxes.from_xyxy_list(generator.base_anchors)
    max_ious = compute_max_ious(
        Boxes.from_xyxy_list([boxes]),
        torch.tensor([4, 16])[base_anchors.batch_idx],
        base_anchors.sizes,
        base_anchors.centers,
    )
    torch.testing.assert_close(max_ious, box_iou(boxes, anchors).amax(1))


def test_fit_recovers_the_scales_and_ratios_of_the_boxes():
    def compute_sizes(scales, ratios):
        return 8 * scales * torch.stack([ratios**-0.5, ratios**0.5], dim=1)

    def compute_centered_ious(boxes, scales, ratios):
        return compute_iou(torch.zeros(2), compute_sizes(scales, ratios), boxes.sizes[:, None]).amax(1)

    gt_sizes = compute_sizes(torch.tensor([5.5]), torch.tensor([0.1] * 90 + [3.0] * 10))
    scales, ratios = fit_anchors(
        Boxes(gt_sizes, gt_sizes, torch.zeros(100)), compute_centered_ious, num_scales=1, num_ratios=2
    )
    assert [*scales.tolist(), *ratios.tolist()] == pytest.approx([5.5, 0.1, 3], rel=0.05)
