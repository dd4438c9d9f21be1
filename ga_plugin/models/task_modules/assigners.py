"""Match anchors and proposals to gt boxes. A prior on a crowd or an ignored box is never a negative."""

import math
from typing import Any

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner
from mmdet.models.task_modules import MaxIoUAssigner as MMDetMaxIoUAssigner
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.ignore_regions import compute_ignore_mask
from ga_plugin.core.matching import MatcherConfig, Matches, match_anchors
from ga_plugin.errors import InputError
from ga_plugin.registry import TASK_UTILS
from ga_plugin.utils.setting_types import PositiveUnitFloat, UnitFloat
from ga_plugin.utils.validation import validate_arguments

# The values of AssignResult.gt_inds. That of a positive is the index of its gt box plus one.
IGNORED = -1
NEGATIVE = 0


@TASK_UTILS.register_module()
class MaskedRPNAssigner(BaseAssigner):
    """Max-IoU matching in which a masked anchor is ignored, never negative, and never a low-quality match.

    Args:
        pos_iou_thr: An anchor with at least this IoU is positive.
        neg_iou_thr: An anchor whose IoU with every gt box is below this is negative.
        min_pos_iou: The minimum IoU of a low-quality match.
        match_low_quality: Also make each gt box's best anchors positive.
    """

    @validate_arguments('assigner')
    def __init__(
        self,
        pos_iou_thr: PositiveUnitFloat = 0.7,
        neg_iou_thr: UnitFloat = 0.3,
        min_pos_iou: UnitFloat = 0.3,
        match_low_quality: bool = True,
    ):
        if neg_iou_thr > pos_iou_thr:
            raise InputError(f'assigner.neg_iou_thr is {neg_iou_thr}; expected at most pos_iou_thr={pos_iou_thr}.')
        self.matcher_config = MatcherConfig(pos_iou_thr, neg_iou_thr, min_pos_iou if match_low_quality else math.inf)

    def match(self, anchors: Boxes, gt_boxes: Boxes, mask: Tensor | None = None) -> Matches:
        """Match a batch's N `anchors` to its `gt_boxes`. An anchor is ignored where `mask`, [N], is false."""
        if mask is None:
            return match_anchors(anchors, gt_boxes, self.matcher_config)
        valid_inds = mask.nonzero()[:, 0]
        matches = match_anchors(anchors[valid_inds], gt_boxes, self.matcher_config)

        def unmap(values: Tensor) -> Tensor:
            return values.new_zeros(len(anchors)).index_copy_(0, valid_inds, values)

        return Matches(
            unmap(matches.pos_mask), unmap(matches.neg_mask), unmap(matches.gt_inds), unmap(matches.max_ious)
        )

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        mask: Tensor | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """Assign one image's priors, through MMDetection's interface.

        The result's `max_overlaps` can be too low for a prior that is below both `neg_iou_thr` and `min_pos_iou`,
        since the IoU of distant pairs is not computed.

        Args:
            pred_instances: Has `priors`, [N, 4].
            gt_instances: Has `bboxes`, [G, 4], and `labels`, [G].
            gt_instances_ignore: Has the `bboxes` of crowds and ignored boxes.
            mask: [N]. A prior is ignored where it is false.
        """
        anchors = Boxes.from_xyxy_list([get_box_tensor(pred_instances.priors)])
        gt_boxes = Boxes.from_xyxy_list([get_box_tensor(gt_instances.bboxes)])
        matches = self.match(anchors, gt_boxes, None if mask is None else mask.bool())
        gt_inds = torch.where(matches.neg_mask, NEGATIVE, IGNORED)
        gt_inds = torch.where(matches.pos_mask, matches.gt_inds + 1, gt_inds)
        labels = torch.full_like(gt_inds, IGNORED)
        labels[matches.pos_mask] = gt_instances.labels[matches.gt_inds[matches.pos_mask]]
        result = AssignResult(len(gt_boxes), gt_inds, matches.max_ious, labels)
        return _apply_ignore_regions(result, pred_instances, gt_instances_ignore)


@TASK_UTILS.register_module()
class MaxIoUAssigner(MMDetMaxIoUAssigner):
    """MMDetection's assigner, except that a prior on a crowd or an ignored box is not a negative.

    Its `ignore_iof_thr` differs: that also ignores the positives of gt boxes inside a crowd, and has no effect on an
    image without gt boxes.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """Assign one image's priors. The arguments are those of the base class."""
        result = super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        return _apply_ignore_regions(result, pred_instances, gt_instances_ignore)


def _apply_ignore_regions(
    result: AssignResult, pred_instances: InstanceData, gt_instances_ignore: InstanceData | None
) -> AssignResult:
    if gt_instances_ignore:
        priors = Boxes.from_xyxy_list([get_box_tensor(pred_instances.priors)])
        ignored_boxes = Boxes.from_xyxy_list([get_box_tensor(gt_instances_ignore.bboxes)])
        result.gt_inds.masked_fill_((result.gt_inds == NEGATIVE) & compute_ignore_mask(priors, ignored_boxes), IGNORED)
    return result
