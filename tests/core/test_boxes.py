import torch
from torchvision.ops import box_iou

from ga_plugin.core.boxes import Boxes, compute_iou, compute_max_center_distance
from tests.builders import generate_random_bboxes


def test_iou_equals_torchvision_and_overlapping_pairs_are_within_the_max_center_distance(seed):
    gt_xyxy = generate_random_bboxes(200, 100, 100)
    anchor_xyxy = generate_random_bboxes(200, 100, 100)
    gt_boxes = Boxes.from_xyxy_list([gt_xyxy])
    anchors = Boxes.from_xyxy_list([anchor_xyxy])
    center_offsets = gt_boxes.centers[:, None] - anchors.centers
    ious = compute_iou(center_offsets, gt_boxes.sizes[:, None], anchors.sizes)
    torch.testing.assert_close(ious, box_iou(gt_xyxy, anchor_xyxy))
    max_distances = compute_max_center_distance(gt_boxes.sizes, anchors.sizes.amax(0), torch.tensor(0.3))
    is_within_distance = (center_offsets.abs() <= max_distances[:, None]).all(2)
    assert is_within_distance[ious >= 0.3].all()
    assert not is_within_distance.all()


def test_conversion_from_per_image_xyxy_round_trips_and_records_the_image(seed):
    xyxy_per_image = [generate_random_bboxes(count, 300, 300) for count in (3, 0, 2)]
    boxes = Boxes.from_xyxy_list(xyxy_per_image)
    assert boxes.batch_idx.tolist() == [0, 0, 0, 2, 2]
    torch.testing.assert_close(boxes.to_xyxy(), torch.cat(xyxy_per_image), atol=1e-4, rtol=0)


def test_scale_preserves_centers_and_cat_preserves_order():
    boxes = Boxes.from_xyxy(torch.tensor([[10.0, 20, 50, 40]]), torch.tensor([1]))
    concatenated = Boxes.cat(boxes.scale(0.5), boxes)
    assert concatenated.to_xyxy().tolist() == [[20, 25, 40, 35], [10, 20, 50, 40]]
    assert concatenated.batch_idx.tolist() == [1, 1]
