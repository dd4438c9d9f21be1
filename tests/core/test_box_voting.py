import torch
from torch.overrides import TorchFunctionMode
from torchvision.ops import box_iou

from ga_plugin.core import box_voting
from ga_plugin.core.box_voting import apply_box_voting
from ga_plugin.core.postprocess import DetectionBatch
from tests.builders import generate_random_bboxes


def build_detections(bboxes, labels):
    return DetectionBatch(bboxes, torch.ones(labels.shape), labels, torch.ones_like(labels, dtype=torch.bool))


def test_only_overlapping_boxes_of_the_same_class_vote():
    bboxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 14], [0, 0, 10, 30], [0, 0, 10, 12], [5, 5, 5, 5]]])
    scores = torch.tensor([[[0.6, 0.2, 0.5, 0, 0.1], [0, 0, 0, 0.5, 0]]]).mT
    voted = apply_box_voting(build_detections(bboxes[:, [0, 4]], torch.tensor([[0, 0]])), bboxes, scores, 0.6)
    torch.testing.assert_close(voted.bboxes, torch.tensor([[[0.0, 0, 10, 11], [5, 5, 5, 5]]]))


def test_chunks_equal_a_loop_over_images_and_detections(seed, monkeypatch):
    monkeypatch.setattr(box_voting, 'MAX_PAIRS_PER_CHUNK', 500)
    bboxes = generate_random_bboxes(200, 50, 50, min_size=20).view(2, -1, 4)
    scores = torch.rand(2, 100, 3)
    detections = build_detections(bboxes[:, :22], torch.randint(3, (2, 22)))
    voted = apply_box_voting(detections, bboxes, scores, 0.6)
    for image_index, labels in enumerate(detections.labels):
        image_bboxes = bboxes[image_index]
        for index, label in enumerate(labels):
            is_voter = box_iou(image_bboxes[index, None], image_bboxes)[0] > 0.6
            weights = scores[image_index, is_voter, label, None]
            expected = (weights * image_bboxes[is_voter]).sum(0) / weights.sum()
            torch.testing.assert_close(voted.bboxes[image_index, index], expected)


class TensorSizeRecorder(TorchFunctionMode):
    max_bytes = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.max_bytes = max(self.max_bytes, result.nbytes)
        return result


def test_memory_is_bounded_for_crowded_images():
    bboxes = generate_random_bboxes(3000, 500, 500)[None]
    detections = build_detections(bboxes, torch.zeros(1, 3000, dtype=torch.long))
    with TensorSizeRecorder() as recorder:
        apply_box_voting(detections, bboxes, torch.rand(1, 3000, 5), 0.6)
    assert 10**6 < recorder.max_bytes < 10**7  # a float32 matrix of all detections and boxes has 36 MB
