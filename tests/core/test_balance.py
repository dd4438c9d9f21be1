import pytest
import torch
from torchvision.ops import box_iou

from ga_plugin.core.balance import compute_rarity_weights, compute_sample_weights
from ga_plugin.core.boxes import Boxes
from tests.builders import generate_random_bboxes

# With equal centers, their IoU is 256 / 1792 = 1 / 7.
LINE = [0.0, 0, 128, 8]
SQUARE = [50.0, 50, 82, 82]


def test_rarity_weights_favor_a_rare_shape_per_image():
    boxes = Boxes.from_xyxy_list([torch.tensor([LINE] * 7 + [SQUARE]), torch.zeros(0, 4), torch.tensor([SQUARE] * 3)])
    assert compute_rarity_weights(boxes, 3).tolist() == pytest.approx([7 / 50] * 7 + [1 / 2] + [1 / 3] * 3)


def test_quantized_shapes_approximate_the_pairwise_weights(seed):
    boxes = Boxes.from_xyxy_list([generate_random_bboxes(200, 300, 400)])
    aligned_bboxes = torch.cat([torch.zeros(200, 2), boxes.sizes], dim=1)
    torch.testing.assert_close(
        compute_rarity_weights(boxes, 1), 1 / box_iou(aligned_bboxes, aligned_bboxes).sum(1), rtol=0.2, atol=0
    )


def test_gt_weight_is_divided_among_its_samples_and_image_totals_are_preserved():
    boxes = Boxes.from_xyxy_list([torch.tensor([LINE, LINE, SQUARE]), torch.tensor([SQUARE])])
    gt_inds = torch.tensor([0, 3, 0, 2, 0, 3])
    gt_weights = torch.tensor([1.0, 9, 3, 5])
    assert compute_sample_weights(gt_inds, boxes, gt_weights, 2).tolist() == pytest.approx(
        [1 / 3, 1, 1 / 3, 3, 1 / 3, 1]
    )
