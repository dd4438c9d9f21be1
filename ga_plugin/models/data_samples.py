"""Convert between MMDetection's per-image lists and the flat records that hold a whole batch."""

from collections.abc import Sequence

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.postprocess import DetectionBatch


def get_img_shapes(data_samples: SampleList) -> list[Sequence[int]]:
    """Return the (height, width) of each of `data_samples`, after resizing and before padding."""
    return [data_sample.img_shape for data_sample in data_samples]


def get_gt_boxes_and_labels(data_samples: SampleList) -> tuple[Boxes, Tensor]:
    """Return the G gt boxes of `data_samples` and their labels, [G], without boxes that a crop reduced to no area."""
    gt_boxes = Boxes.from_xyxy_list([get_box_tensor(data_sample.gt_instances.bboxes) for data_sample in data_samples])
    gt_labels = torch.cat([data_sample.gt_instances.labels for data_sample in data_samples])
    valid_inds = (gt_boxes.sizes > 0).all(1).nonzero()[:, 0]
    return gt_boxes[valid_inds], gt_labels[valid_inds]


def get_ignored_boxes(data_samples: SampleList) -> Boxes | None:
    """Return the boxes of the `ignored_instances` of `data_samples`, or None if there are none."""
    ignored_per_image = [data_sample.get('ignored_instances') for data_sample in data_samples]
    if not any(ignored_per_image):
        return None
    empty_bboxes = get_box_tensor(data_samples[0].gt_instances.bboxes)[:0]
    return Boxes.from_xyxy_list(
        [get_box_tensor(instances.bboxes) if instances else empty_bboxes for instances in ignored_per_image]
    )


def split_detections(
    detections: DetectionBatch, data_samples: SampleList, rescale: bool, cell_counts: Tensor | None = None
) -> list[InstanceData]:
    """Split a batch's detections into one `InstanceData` per image.

    Args:
        detections: Each image's valid rows come first.
        data_samples: The B samples.
        rescale: Return the boxes in pixels of the original image.
        cell_counts: [2, B], the selected cells and the candidate cells of each image. Their ratio becomes the meta
            key `kept`.
    """
    counts = detections.valid_mask.sum(1)[None]
    if cell_counts is not None:
        counts = torch.cat([counts, cell_counts])
    detection_counts, *cell_count_rows = counts.tolist()  # one host sync reads all counts

    results = []
    for index, (data_sample, count) in enumerate(zip(data_samples, detection_counts, strict=True)):
        bboxes = detections.bboxes[index, :count]
        if rescale:
            bboxes = bboxes / bboxes.new_tensor(data_sample.scale_factor).repeat(2)
        scores = detections.scores[index, :count]
        instances = InstanceData(bboxes=bboxes, scores=scores, labels=detections.labels[index, :count])
        if cell_count_rows:
            selected_counts, candidate_counts = cell_count_rows
            instances.set_metainfo({'kept': selected_counts[index] / candidate_counts[index]})
        results.append(instances)
    return results


def stack_proposals(proposals: Sequence[InstanceData]) -> DetectionBatch:
    """Return each image's `proposals`, which need `bboxes` and `scores`, as one batch."""
    scores = [instances.scores for instances in proposals]
    labels = [torch.zeros_like(image_scores, dtype=torch.long) for image_scores in scores]
    return DetectionBatch.from_lists([instances.bboxes.float() for instances in proposals], scores, labels)
