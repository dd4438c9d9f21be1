"""MMDetection's RoI heads, with detection scores that include the proposal's score."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import BaseRoIHead, CascadeRoIHead, StandardRoIHead
from mmdet.models.layers import multiclass_nms
from mmengine.structures import InstanceData
from torch import Tensor

from ga_plugin.models.roi_heads.scoring import compute_detection_scores
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import NonNegativeFloat
from ga_plugin.utils.validation import validate_arguments


class _ProposalScoreMixin(BaseRoIHead):
    """Multiplies each score by its proposal's score ** `proposal_power`. `score_thr` applies to the product."""

    @validate_arguments('roi_head')
    def __init__(self, proposal_power: NonNegativeFloat = 0.5, **kwargs: Any):
        super().__init__(**kwargs)
        self.proposal_power = proposal_power

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict[str, Any]],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Return each image's detections. If `rcnn_test_cfg` is None, return MMDetection's raw results."""
        raw_results = super().predict_bbox(x, batch_img_metas, rpn_results_list, None, rescale)
        if rcnn_test_cfg is None:
            return raw_results
        results = []
        for raw_result, proposals in zip(raw_results, rpn_results_list, strict=True):
            scores = compute_detection_scores(raw_result.scores, proposals.scores, self.proposal_power)
            # MMDetection's NMS supports every option of `nms`, such as soft NMS and `class_agnostic`.
            detections, labels = multiclass_nms(
                raw_result.bboxes, scores, rcnn_test_cfg.score_thr, rcnn_test_cfg.nms, rcnn_test_cfg.max_per_img
            )
            results.append(InstanceData(bboxes=detections[:, :4], scores=detections[:, 4], labels=labels))
        return results


@MODELS.register_module()
class ProposalScoredRoIHead(_ProposalScoreMixin, StandardRoIHead):
    """Takes `proposal_power` and the arguments of `StandardRoIHead`, whose training it leaves unchanged."""


@MODELS.register_module()
class ProposalScoredCascadeRoIHead(_ProposalScoreMixin, CascadeRoIHead):
    """Takes `proposal_power` and the arguments of `CascadeRoIHead`, whose training it leaves unchanged."""
