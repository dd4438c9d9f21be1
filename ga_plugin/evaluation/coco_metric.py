"""COCO's AP for boxes and masks."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric

from ga_plugin.evaluation.coco_eval import (
    ALL,
    DEFAULT_COLLECT_DEVICE,
    IOU_PERCENTS,
    SIZE_SUFFIXES,
    ImageResult,
    compute_coco_tables,
    compute_defined_mean,
)
from ga_plugin.evaluation.error_analysis import ErrorAnalysis
from ga_plugin.registry import METRICS
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.logging import log_info
from ga_plugin.utils.setting_types import PositiveInt, UnitFloat
from ga_plugin.utils.validation import validate_arguments

COCO_MAX_DETS = 100  # detections per image
MAX_DETS_MARGIN = 1.2  # a raised limit allows for some false positives among the true positives


def compute_max_dets(gt_count: int) -> int:
    """Return the detection limit for an image with `gt_count` boxes: COCO's 100, or a multiple of it."""
    if gt_count <= COCO_MAX_DETS:
        return COCO_MAX_DETS
    return COCO_MAX_DETS * math.ceil(gt_count * MAX_DETS_MARGIN / COCO_MAX_DETS)


@METRICS.register_module()
class CocoMetric(BaseMetric):
    """Box AP under MMDetection's names, and mask AP where both the model and the data have masks.

    Args:
        out_file: Also write the detections to this path, as COCO results.
        collect_device: How mmengine gathers the results of all processes.
        prefix: The prefix of the metric keys.
        max_dets: The detection limit per image and class. The default follows the largest gt count of an image.
        classwise: Also return each class's box AP, as `NAME_precision`.
        iou_thrs: The IoU thresholds to average over, instead of COCO's ten.
    """

    default_prefix = 'coco'

    @validate_arguments('evaluator')
    def __init__(
        self,
        out_file: str | None = None,
        collect_device: str = DEFAULT_COLLECT_DEVICE,
        prefix: str | None = None,
        max_dets: PositiveInt | None = None,
        classwise: bool = False,
        iou_thrs: UnitFloat | Sequence[UnitFloat] | None = None,
    ):
        super().__init__(collect_device, prefix)
        self.out_file = out_file
        self.max_dets = max_dets
        self.classwise = classwise
        self.iou_thrs = None if iou_thrs is None else np.atleast_1d(iou_thrs).tolist()
        self.error_analysis: ErrorAnalysis | None = None  # of the last evaluation

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Store the annotations and the `pred_instances` of `data_samples`."""
        for data_sample in data_samples:
            self.results.append(ImageResult.from_data_sample(data_sample, data_sample['pred_instances']))

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        """Return the AP values of `results`, and update `error_analysis`."""
        if self.out_file:
            self._write_results(results, Path(self.out_file))
        max_gt_count = max(len(result.instances) for result in results)
        max_dets = self.max_dets or compute_max_dets(max_gt_count)
        if max_dets != COCO_MAX_DETS or max_gt_count > max_dets:
            log_info(f'AP counts up to {max_dets} detections per image. An image has at most {max_gt_count} gt boxes.')
        metrics = self._compute_ap(results, 'bbox', max_dets)
        if all(_has_masks(result) for result in results):
            metrics |= self._compute_ap(results, 'segm', max_dets)
        return metrics

    def _compute_ap(self, results: list[ImageResult], iou_type: str, max_dets: int) -> dict[str, float]:
        classes = self.dataset_meta['classes']
        tables = compute_coco_tables(results, len(classes), (max_dets,), iou_type, self.iou_thrs)
        precision = np.asarray(tables['precision'])[..., 0]  # [IoU, recall, class, area]
        iou_percents = np.array(IOU_PERCENTS) if self.iou_thrs is None else 100 * np.array(self.iou_thrs)
        precision_by_key = {f'{iou_type}_mAP': precision[..., ALL]}
        for percent in (50, 75):
            precision_by_key[f'{iou_type}_mAP_{percent}'] = precision[np.isclose(iou_percents, percent)][..., ALL]
        for suffix, area_index in SIZE_SUFFIXES.items():
            precision_by_key[f'{iou_type}_mAP_{suffix}'] = precision[..., area_index]
        if iou_type == 'bbox':
            self.error_analysis = ErrorAnalysis(results, classes, precision[..., ALL])
            if self.classwise:
                for label, name in enumerate(classes):
                    precision_by_key[f'{name}_precision'] = precision[..., label, ALL]
        return {key: compute_defined_mean(values) for key, values in precision_by_key.items()}

    def _write_results(self, results: list[ImageResult], path: Path) -> None:
        category_ids = self.dataset_meta['category_ids']
        records = [
            {'image_id': result.image_id, 'category_id': category_ids[int(label)], 'bbox': bbox, 'score': score}
            for result in results
            for bbox, (score, label) in zip(result.to_xywh().tolist(), result.detections[:, 4:].tolist(), strict=True)
        ]
        rles = [rle for result in results for rle in result.masks or ()]
        for record, rle in zip(records, rles, strict=False):
            record['segmentation'] = rle
        write_atomic(path, json.dumps(records))


def get_error_analysis(loop: Any) -> ErrorAnalysis | None:
    """Return the error analysis of the last run of a validation or test `loop`. Only the main process has one."""
    return next((metric.error_analysis for metric in loop.evaluator.metrics if isinstance(metric, CocoMetric)), None)


def _has_masks(result: ImageResult) -> bool:
    return result.masks is not None and all('mask' in instance for instance in result.instances)
