"""Find the step of the first stage at which each gt box of an image is missed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_iou

from ga_plugin.core.boxes import Boxes
from ga_plugin.evaluation.miss_reasons import MATCH_IOU_THR, MAX_PAIRS_PER_CHUNK, MissReason
from ga_plugin.models.dense_heads.base_guided_head import DenseOutputs


def diagnose_proposal_misses(
    head: Any,
    feats: Sequence[Tensor],
    dense_outputs: DenseOutputs | None,
    image_index: int,
    gt_bboxes: Tensor,
    proposal_bboxes: Tensor,
) -> list[int]:
    """Return a `MissReason` for each gt box. It is `NONE` where a proposal matches the box.

    Args:
        head: The first stage.
        feats: The batch's pyramid, [B, D, H, W] per level.
        dense_outputs: Those of a guided `head` for the batch, or None for one of MMDetection's heads.
        image_index: The image's index in the batch.
        gt_bboxes: [G, 4], in pixels of the resized image.
        proposal_bboxes: [N, 4], the proposals that the second stage receives.
    """
    miss_reasons = torch.full((len(gt_bboxes),), MissReason.NONE, device=gt_bboxes.device)
    missed_inds = (~_compute_matched_mask(gt_bboxes, proposal_bboxes)).nonzero()[:, 0]
    if not len(missed_inds):
        return miss_reasons.tolist()
    missed_bboxes = gt_bboxes[missed_inds]
    if dense_outputs is None:
        featmap_sizes = [feat.shape[2:] for feat in feats]
        anchors = torch.cat(head.prior_generator.grid_priors(featmap_sizes, device=gt_bboxes.device))
        has_kept_cell = torch.ones_like(missed_inds, dtype=torch.bool)
    else:
        batch_anchors = head.generate_anchors(dense_outputs, dense_outputs.loc_mask.nonzero()[:, 0])
        anchors = batch_anchors.to_xyxy()[batch_anchors.batch_idx == image_index]
        missed_boxes = Boxes.from_xyxy(missed_bboxes, torch.full_like(missed_inds, image_index))
        loc_targets = head.get_loc_targets(dense_outputs.grid, missed_boxes)
        has_kept_cell = loc_targets.compute_covered_mask(dense_outputs.loc_mask)
    has_anchor = _compute_matched_mask(missed_bboxes, anchors)
    reasons_without_anchor = torch.where(has_kept_cell, MissReason.NO_FITTING_ANCHOR, MissReason.NO_KEPT_CELL)
    miss_reasons[missed_inds] = torch.where(has_anchor, MissReason.NO_PROPOSAL, reasons_without_anchor)
    return miss_reasons.tolist()


def _compute_matched_mask(gt_bboxes: Tensor, candidate_bboxes: Tensor) -> Tensor:
    chunk_size = max(1, MAX_PAIRS_PER_CHUNK // max(1, len(candidate_bboxes)))
    masks = [(box_iou(chunk, candidate_bboxes) >= MATCH_IOU_THR).any(1) for chunk in gt_bboxes.split(chunk_size)]
    return torch.cat(masks)
