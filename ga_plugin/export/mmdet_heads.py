"""MMDetection's `RPNHead` and `StandardRoIHead` on tensors. Theirs use `InstanceData` and branch on tensor sizes.

Shapes: B images, P proposals per image, C classes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.models import RPNHead
from torch import Tensor
from torchvision.ops import roi_align

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.grid import PyramidGrid, flatten_pyramid
from ga_plugin.core.ops.ragged import NO_LIMIT
from ga_plugin.core.postprocess import INVALID_SCORE, DetectionBatch, clip_bboxes, has_min_size
from ga_plugin.export.operators import compute_nms_mask
from ga_plugin.models.roi_heads.roi_extractor import RoIExtractor
from ga_plugin.models.roi_heads.scoring import compute_detection_scores


def predict_plain_proposals(rpn_head: RPNHead, pyramid: Sequence[Tensor], grid: PyramidGrid) -> DetectionBatch:
    """Return the result of `rpn_head.predict` for `pyramid`."""
    test_cfg = rpn_head.test_cfg
    nms_pre = test_cfg.get('nms_pre', NO_LIMIT)
    generator = rpn_head.prior_generator
    level_fields = []
    for level, (logits, deltas) in enumerate(zip(*rpn_head(pyramid), strict=True)):
        height, width = logits.shape[2:]
        cell_inds = torch.arange(height * width)
        centers = torch.stack([cell_inds % width, cell_inds // width], dim=1) * generator.strides[level][0]
        anchors = generator.base_anchors[level] + centers.repeat(1, 2)[:, None]
        deltas = flatten_pyramid([deltas]).view(-1, 4)
        bboxes = rpn_head.bbox_coder.decode(anchors.flatten(0, 1).repeat(grid.num_images, 1), deltas)
        scores = flatten_pyramid([logits]).view(grid.num_images, -1).sigmoid()
        labels = torch.zeros_like(scores, dtype=torch.long)
        candidates = DetectionBatch(bboxes.view(grid.num_images, -1, 4), scores, labels, labels == 0)
        candidates = candidates.select_topk(nms_pre if nms_pre > 0 else NO_LIMIT)
        candidates = replace(candidates, bboxes=clip_bboxes(grid, candidates.bboxes))
        candidates = candidates.restrict(has_min_size(candidates.bboxes, test_cfg.get('min_bbox_size', -1)))
        level_fields.append(vars(_apply_nms(candidates, test_cfg.nms.iou_threshold)).values())
    proposals = DetectionBatch(*(torch.cat(tensors, dim=1) for tensors in zip(*level_fields, strict=True)))
    return proposals.select_topk(test_cfg.max_per_img)


def predict_standard_roi_head(
    roi_head: Any, pyramid: Sequence[Tensor], grid: PyramidGrid, proposals: DetectionBatch
) -> DetectionBatch:
    """Return the result of `roi_head.predict` for `proposals`."""
    bbox_head = roi_head.bbox_head
    test_cfg = roi_head.test_cfg
    num_images = grid.num_images
    num_classes = bbox_head.num_classes
    boxes = Boxes.from_batch(proposals.bboxes)
    rois = torch.cat([boxes.batch_idx[:, None], proposals.bboxes.flatten(0, 1)], dim=1)
    cls_logits, deltas = bbox_head(_extract_roi_features(roi_head.bbox_roi_extractor, pyramid, rois))
    cls_probs = cls_logits.softmax(1)[:, :-1]
    scores = compute_detection_scores(cls_probs, proposals.scores.flatten(), getattr(roi_head, 'proposal_power', 0))
    valid_mask = (scores > test_cfg.score_thr) & proposals.valid_mask.flatten()[:, None]
    bboxes = bbox_head.bbox_coder.decode(rois[:, 1:], deltas).unflatten(1, (-1, 4)).expand(-1, num_classes, 4)
    bboxes = clip_bboxes(grid, bboxes.reshape(num_images, -1, 4)).view_as(bboxes)
    labels = torch.arange(num_classes).expand_as(scores)
    # From [B * P, C] to [B * C, P], so that NMS is per class.
    candidates = DetectionBatch(
        *(
            tensor.unflatten(0, (num_images, -1)).transpose(1, 2).flatten(0, 1)
            for tensor in (bboxes, scores, labels, valid_mask)
        )
    )
    fields = vars(_apply_nms(candidates, test_cfg.nms.iou_threshold)).values()
    detections = DetectionBatch(*(tensor.unflatten(0, (num_images, num_classes)).flatten(1, 2) for tensor in fields))
    return detections.select_topk(test_cfg.max_per_img)


def _apply_nms(candidates: DetectionBatch, iou_threshold: float) -> DetectionBatch:
    scores = torch.where(candidates.valid_mask, candidates.scores, INVALID_SCORE)
    return candidates.restrict(compute_nms_mask(candidates.bboxes, scores, iou_threshold))


def _extract_roi_features(extractor: Any, pyramid: Sequence[Tensor], rois: Tensor) -> Tensor:
    """Return the features of `rois`, [K, 5], with one ONNX RoiAlign node per level."""
    layer = extractor if isinstance(extractor, RoIExtractor) else extractor.roi_layers[0]
    aligned = getattr(layer, 'aligned', True)
    levels = extractor.map_roi_levels(rois, extractor.num_inputs)
    roi_inds = []
    roi_feats = []
    for level, stride in enumerate(extractor.featmap_strides):
        inds = (levels == level).nonzero()[:, 0]
        roi_inds.append(inds)
        roi_feats.append(
            roi_align(pyramid[level], rois[inds], layer.output_size, 1 / stride, layer.sampling_ratio, aligned)
        )
    positions = torch.zeros_like(levels).scatter(0, torch.cat(roi_inds), torch.arange(levels.shape[0]))
    return torch.cat(roi_feats)[positions]
