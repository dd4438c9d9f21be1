"""Metrics of the first stage: the recall of its proposals, and the fraction of cells that it selects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from numpy.typing import NDArray
from torchvision.ops import box_iou

from ga_plugin.datasets.proposal_files import ImageProposals, write_proposals
from ga_plugin.errors import InputError
from ga_plugin.evaluation.coco_eval import (
    ALL,
    DEFAULT_COLLECT_DEVICE,
    IOU_PERCENTS,
    SIZE_SUFFIXES,
    ImageResult,
    compute_coco_tables,
    compute_defined_mean,
    get_unclipped_bbox,
    is_crowd,
)
from ga_plugin.registry import METRICS

PROPOSAL_COUNTS = (100, 300, 1000)
CURVE_PROPOSAL_COUNT = 300  # the number of proposals per image in the curves


@METRICS.register_module()
class KeptShare(BaseMetric):
    """The mean fraction of cells that a guided one-stage detector selects. The arguments are `BaseMetric`'s."""

    default_prefix = 'proposal'

    def __init__(self, collect_device: str = DEFAULT_COLLECT_DEVICE, prefix: str | None = None):
        super().__init__(collect_device, prefix)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Store the `kept` value of each of `data_samples`."""
        self.results.extend(data_sample['pred_instances']['kept'] for data_sample in data_samples)

    def compute_metrics(self, results: list[float]) -> dict[str, float]:
        """Return the mean of `results`."""
        return {'kept': float(np.mean(results))}


@METRICS.register_module()
class ProposalRecall(BaseMetric):
    """Class-agnostic average recall of `pred_proposals`, and the fraction of selected cells.

    It needs `ga_plugin.ProposalHook` in `custom_hooks`.

    Args:
        curves: Also return two values per IoU threshold, over each image's best 300 proposals: the recall, and the
            number of proposals per image whose maximum IoU lies between that threshold and the next.
        out_file: Also write the proposals to this path.
        collect_device: How mmengine gathers the results of all processes.
        prefix: The prefix of the metric keys.
    """

    default_prefix = 'proposal'

    def __init__(
        self,
        curves: bool = False,
        out_file: str | None = None,
        collect_device: str = DEFAULT_COLLECT_DEVICE,
        prefix: str | None = None,
    ):
        super().__init__(collect_device, prefix)
        self.curves = curves
        self.out_file = out_file

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Store the annotations and the `pred_proposals` of `data_samples`."""
        for data_sample in data_samples:
            if 'pred_proposals' not in data_sample:
                raise InputError(
                    "The data sample has no 'pred_proposals'. ga_plugin.ProposalRecall needs "
                    "dict(type='ga_plugin.ProposalHook') in custom_hooks, with mmengine's ValLoop or TestLoop."
                )
            self.results.append(ImageResult.from_data_sample(data_sample, data_sample['pred_proposals']))

    def compute_metrics(self, results: list[ImageResult]) -> dict[str, float]:
        """Return the average recall values of `results`."""
        if self.out_file:
            images = [ImageProposals(result.image_id, result.path.name, result.detections[:, :5]) for result in results]
            write_proposals(Path(self.out_file), images)
        tables = compute_coco_tables(results, None, PROPOSAL_COUNTS)
        recall = np.asarray(tables['recall'])[:, 0]  # [IoU, area, proposal count]
        metrics = {}
        for count_index, count in enumerate(PROPOSAL_COUNTS):
            metrics[f'AR@{count}'] = compute_defined_mean(recall[:, ALL, count_index])
        for suffix, area_index in SIZE_SUFFIXES.items():
            metrics[f'AR_{suffix}@{PROPOSAL_COUNTS[-1]}'] = compute_defined_mean(recall[:, area_index, -1])
        loc_mask_ratios = [result.loc_mask_ratio for result in results if result.loc_mask_ratio is not None]
        if loc_mask_ratios:
            metrics['kept'] = float(np.mean(loc_mask_ratios))
        if self.curves:
            recall_curve = recall[:, ALL, PROPOSAL_COUNTS.index(CURVE_PROPOSAL_COUNT)]
            mean_counts = np.mean([_count_proposals_by_iou(result) for result in results], axis=0)
            for iou_index, percent in enumerate(IOU_PERCENTS):
                metrics[f'recall_iou{percent}'] = float(recall_curve[iou_index])
                metrics[f'count_iou{percent}'] = float(mean_counts[iou_index])
        return metrics


def _count_proposals_by_iou(result: ImageResult) -> NDArray[np.intp]:
    gt_bboxes = [get_unclipped_bbox(instance) for instance in result.instances if not is_crowd(instance)]
    proposal_bboxes = torch.from_numpy(result.detections[:CURVE_PROPOSAL_COUNT, :4])
    ious = box_iou(proposal_bboxes, torch.tensor(gt_bboxes, dtype=torch.float32).view(-1, 4)).numpy()
    return np.histogram(100 * ious.max(axis=1, initial=0), bins=[*IOU_PERCENTS, np.inf])[0]
