"""COCO's tables of precision and recall, computed by hotcoco.

Ground truth comes with each sample, as the `instances` meta key, so it always belongs to the image evaluated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval
from numpy.typing import NDArray

from ga_plugin.datasets.masks import CroppedMask
from ga_plugin.errors import InputError

ALL, SMALL, MEDIUM, LARGE = range(4)  # the indices of COCO's area ranges
SIZE_SUFFIXES = {'s': SMALL, 'm': MEDIUM, 'l': LARGE}
IOU_PERCENTS = range(50, 100, 5)  # COCO's ten thresholds
# mmengine's 'gpu' gathers results through the process group, on any device. Its 'cpu' needs a shared directory.
DEFAULT_COLLECT_DEVICE = 'gpu'
UNDEFINED = -1.0  # COCO's value for a metric without gt boxes


@dataclass(frozen=True)
class ImageResult:
    """The annotations and the N predictions of one image."""

    image_id: int | str
    instances: list[dict[str, Any]]  # the annotations
    detections: NDArray[np.float32]  # [N, 6]: x1, y1, x2, y2, score, label
    loc_mask_ratio: float | None  # the fraction of cells that a guided head selects
    path: Path
    shape: Sequence[int]  # height and width
    masks: list[dict[str, Any]] | None  # run-length encoded, one per detection
    miss_reasons: list[int] | None = None  # a `MissReason` per instance, if the first stage was diagnosed

    @classmethod
    def from_data_sample(cls, data_sample: dict[str, Any], predictions: dict[str, Any]) -> 'ImageResult':
        """Build from `data_sample` and from `predictions`, which is its `pred_instances` or `pred_proposals`."""
        if 'instances' not in data_sample:
            raise InputError(
                "The data sample has no 'instances'. ga_plugin's metrics need it among the meta_keys of the test "
                "pipeline's PackDetInputs."
            )
        columns = [predictions[name].float().cpu().numpy() for name in ('bboxes', 'scores', 'labels')]
        shape = data_sample.get('ori_shape', (0, 0))
        masks = None
        if 'patches' in predictions:
            masks = [cropped_mask.to_rle(shape) for cropped_mask in predictions['patches']]
        elif 'masks' in predictions:
            masks = [CroppedMask(0, 0, bitmask).to_rle(bitmask.shape) for bitmask in predictions['masks'].cpu().numpy()]
        return cls(
            image_id=data_sample['img_id'],
            instances=data_sample['instances'],
            detections=np.column_stack(columns),
            loc_mask_ratio=predictions.get('kept'),
            path=Path(data_sample.get('img_path') or ''),
            shape=shape,
            masks=masks,
            miss_reasons=data_sample.get('miss_reasons'),
        )

    def to_xywh(self) -> NDArray[np.float64]:
        """Return [N, 4]: the (x, y, width, height) of each detection."""
        xyxy = self.detections[:, :4].astype(np.float64)
        return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


def get_unclipped_bbox(instance: dict[str, Any]) -> list[float]:
    """Return the (x1, y1, x2, y2) of `instance` as in the annotation file, before clipping to the image."""
    return instance.get('stated_bbox', instance['bbox'])


def is_crowd(instance: dict[str, Any]) -> bool:
    """Return whether `instance` is a crowd. As in pycocotools, a box that is only marked `ignore` is not."""
    return bool(instance.get('iscrowd', instance['ignore_flag']))


def compute_coco_tables(
    results: list[ImageResult],
    num_classes: int | None,
    max_dets: Sequence[int],
    iou_type: str = 'bbox',
    iou_thrs: Sequence[float] | None = None,
) -> dict[str, Any]:
    """Return COCO's 'precision', [IoU, recall, class, area, max_dets], and 'recall', [IoU, class, area, max_dets].

    Args:
        results: One per image.
        num_classes: The number of classes, or None for class-agnostic evaluation.
        max_dets: The limits on detections per image and class.
        iou_type: 'bbox' or 'segm'.
        iou_thrs: The IoU thresholds, or None for COCO's ten.
    """
    evaluator = build_coco_evaluator(results, num_classes, max_dets, iou_type, iou_thrs)
    evaluator.evaluate()
    evaluator.accumulate()
    return dict(evaluator.eval or {})


def build_coco_evaluator(
    results: list[ImageResult],
    num_classes: int | None,
    max_dets: Sequence[int],
    iou_type: str = 'bbox',
    iou_thrs: Sequence[float] | None = None,
) -> COCOeval:
    """Return the evaluator for the arguments of `compute_coco_tables`. Its image and category ids count from 1."""
    # Images are renumbered in the order of their ids, which is the order in which pycocotools breaks ties.
    results = sorted(results, key=lambda result: (isinstance(result.image_id, str), result.image_id))
    coco_gt = _build_coco_gt(results, num_classes, iou_type)
    coco_detections = coco_gt.load_res(_build_coco_detections(results, num_classes, iou_type))
    evaluator = COCOeval(coco_gt, coco_detections, iou_type)
    evaluator.params.max_dets = list(max_dets)
    if iou_thrs is not None:
        evaluator.params.iou_thrs = list(iou_thrs)
    return evaluator


def compute_defined_mean(values: NDArray[np.float64]) -> float:
    """Return the mean of the `values` that are not UNDEFINED, or UNDEFINED if there are none."""
    defined_values = values[values > UNDEFINED]
    return float(defined_values.mean()) if defined_values.size else UNDEFINED


def _build_coco_gt(results: list[ImageResult], num_classes: int | None, iou_type: str) -> COCO:
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, result in enumerate(results, start=1):
        images.append({'id': image_id, 'height': result.shape[0], 'width': result.shape[1], 'file_name': ''})
        for instance in result.instances:
            x1, y1, x2, y2 = get_unclipped_bbox(instance)
            annotation = {
                'id': len(annotations) + 1,
                'image_id': image_id,
                'category_id': instance['bbox_label'] + 1 if num_classes else 1,
                'bbox': [x1, y1, x2 - x1, y2 - y1],
                'area': instance.get('area', (x2 - x1) * (y2 - y1)),
                'iscrowd': int(is_crowd(instance)),
            }
            if iou_type == 'segm':
                annotation['segmentation'] = instance['mask']
            annotations.append(annotation)
    categories = [{'id': label + 1, 'name': str(label)} for label in range(num_classes or 1)]
    return COCO({'images': images, 'categories': categories, 'annotations': annotations})


def _build_coco_detections(results: list[ImageResult], num_classes: int | None, iou_type: str) -> Any:
    rows_per_image = []
    for image_id, result in enumerate(results, start=1):
        scores, labels = result.detections[:, 4:].T
        category_ids = labels + 1 if num_classes else np.ones_like(labels)
        rows_per_image.append(np.column_stack([np.full(len(scores), image_id), result.to_xywh(), scores, category_ids]))
    rows = np.concatenate(rows_per_image)
    if iou_type != 'segm':
        return rows
    # The records have no 'bbox', so that a detection's area is that of its mask.
    rles = [rle for result in results for rle in result.masks or ()]
    return [
        {'image_id': int(image_id), 'category_id': int(category_id), 'score': score, 'segmentation': rle}
        for (image_id, *_, score, category_id), rle in zip(rows.tolist(), rles, strict=True)
    ]
