"""A second stage that classifies each proposal, and then refines the edges of the boxes that NMS keeps.

Shapes: B images, P proposals and N detections per image, K RoIs, C classes, D channels.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from ga_plugin.core.boundary_refinement import ROI_SCALE, ROI_SIZE, BoundaryRefineHead
from ga_plugin.core.box_voting import apply_box_voting
from ga_plugin.core.boxes import Boxes
from ga_plugin.core.feature_transforms import FeatureSpec
from ga_plugin.core.grid import PyramidGrid, flatten_pyramid
from ga_plugin.core.ignore_regions import compute_ignore_mask
from ga_plugin.core.layers import PointwiseConv2d
from ga_plugin.core.ops.ragged import NO_LIMIT
from ga_plugin.core.ops.roi_align import map_roi_levels, roi_align
from ga_plugin.core.postprocess import DetectionBatch, PostprocessConfig, apply_static_nms, clip_bboxes
from ga_plugin.models.data_samples import (
    get_gt_boxes_and_labels,
    get_ignored_boxes,
    get_img_shapes,
    split_detections,
    stack_proposals,
)
from ga_plugin.models.head_settings import parse_second_stage_settings
from ga_plugin.models.necks.light_pyramid import STRIDES, Pyramid
from ga_plugin.models.precision import autocast_cpu_bfloat16
from ga_plugin.models.roi_heads.cell_origins import BackboneFeatureHead
from ga_plugin.models.roi_heads.scoring import compute_detection_scores
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import NonNegativeFloat, PositiveInt
from ga_plugin.utils.validation import validate_arguments

CLS_ROI_SCALE = 1.25  # the classifier's RoI, relative to the proposal, so that it includes context
CLS_ROI_SIZE = 5  # bins per side, from the pyramid
LAST_ROI_SIZE = 2  # bins per side, from the backbone's last layer, whose features are the most semantic
CLS_SAMPLING_RATIO = 2
# A RoI smaller than twice this many pixels is pooled from the finest level.
CLS_FINEST_SCALE = 56
EDGE_FINEST_SCALE = 72
# Gt boxes are also training samples. Noise of this standard deviation, relative to their sides, gives them an offset.
CLS_JITTER_STD = 0.05
EDGE_JITTER_STD = 0.1
CLS_LOSS_WEIGHT = 2
BBOX_LOSS_WEIGHT = 10
EDGE_LOSS_WEIGHT = 4
IOU_LOSS_WEIGHT = 2
# The final NMS reads the best pairs of a proposal and a class: the larger of these two numbers of them.
CANDIDATES_PER_DETECTION = 5
CLASSES_PER_PROPOSAL = 3
VOTING_IOU_THR = 0.6
UNREFINED_IOU = 0.5  # replaces the predicted IoU of a box whose score does not exceed test_cfg.refine_thr


@MODELS.register_module()
class EdgeRoIHead(BackboneFeatureHead):
    """The presets' second stage. The names of its layers are state_dict keys.

    A detection's score is its class probability x its predicted IoU x its proposal's score ** `proposal_power`.

    Args:
        num_classes: C, without the background.
        in_channels: The pyramid's channels. The detector supplies this, `detail` and `last`.
        detail: The geometry of the backbone's finest feature map.
        last: The geometry of the backbone's last layer.
        test_cfg: The detector's `test_cfg.rcnn`.
        train_cfg: The detector's `train_cfg.rcnn`.
        fc_out_channels: The width of the classifier.
        edge_channels: The width of the boundary refinement head.
        proposal_power: The exponent of the proposal's score.
        use_bfloat16: Compute in bfloat16 on a CPU that supports it.
    """

    @validate_arguments('roi_head')
    def __init__(
        self,
        num_classes: PositiveInt,
        in_channels: PositiveInt,
        detail: FeatureSpec,
        last: FeatureSpec,
        test_cfg: Any,
        train_cfg: Any = None,
        fc_out_channels: PositiveInt = 512,
        edge_channels: PositiveInt = 48,
        proposal_power: NonNegativeFloat = 0.5,
        use_bfloat16: bool = True,
    ):
        super().__init__(detail, last)
        self.num_classes = num_classes
        self.proposal_power = proposal_power
        self.test_cfg = test_cfg
        self.use_bfloat16 = use_bfloat16
        self.settings = parse_second_stage_settings(train_cfg or {}, test_cfg)
        self.bbox_coder = DeltaXYWHBBoxCoder(target_stds=[0.1, 0.1, 0.2, 0.2])
        self.fc_pyramid = nn.Sequential(
            nn.Linear(in_channels * CLS_ROI_SIZE**2, fc_out_channels), nn.LayerNorm(fc_out_channels), nn.ReLU()
        )
        self.fc_last = nn.Sequential(
            nn.Linear(last.channels * LAST_ROI_SIZE**2, fc_out_channels), nn.LayerNorm(fc_out_channels)
        )
        self.hidden = nn.Sequential(nn.Linear(fc_out_channels, fc_out_channels), nn.ReLU())
        self.fc_cls = nn.Linear(fc_out_channels, num_classes + 1)
        self.fc_reg = nn.Linear(fc_out_channels, 4)
        nn.init.normal_(self.fc_cls.weight, std=0.01)
        nn.init.normal_(self.fc_reg.weight, std=0.001)
        self.from_pyramid = PointwiseConv2d(in_channels, edge_channels)
        self.from_detail = PointwiseConv2d(detail.channels, edge_channels)
        self.edges = BoundaryRefineHead(edge_channels)

    def loss(self, pyramid: Pyramid, proposals: Sequence[InstanceData], data_samples: SampleList) -> dict[str, Tensor]:
        """Return the scalar losses for each image's `proposals`, which need only `bboxes`."""
        grid = PyramidGrid(pyramid, STRIDES, get_img_shapes(data_samples))
        flat_feats = flatten_pyramid(pyramid)
        gt_boxes, gt_labels = get_gt_boxes_and_labels(data_samples)
        ignored_boxes = get_ignored_boxes(data_samples)
        proposal_boxes = Boxes.from_xyxy_list([instances.bboxes for instances in proposals])
        rois = Boxes.cat(_jitter_boxes(gt_boxes, CLS_JITTER_STD), proposal_boxes)
        matches = self.settings.assigner.match(rois, gt_boxes)
        if ignored_boxes:
            matches = replace(matches, neg_mask=matches.neg_mask & ~compute_ignore_mask(rois, ignored_boxes))
        pos_inds, neg_inds = self.settings.sampler(matches, rois.batch_idx, grid.num_images)
        cls_logits, bboxes = self._bbox_forward(pyramid, flat_feats, grid, rois[torch.cat([pos_inds, neg_inds])])

        pos_gt_inds = matches.gt_inds[pos_inds]
        pos_bboxes = bboxes[: len(pos_inds)]
        labels = F.pad(gt_labels[pos_gt_inds], (0, len(neg_inds)), value=self.num_classes)
        avg_factor = self.settings.sampler.num * grid.num_images
        coarse_boxes = Boxes.from_xyxy(pos_bboxes.detach(), rois.batch_idx[pos_inds])
        cls_loss = F.cross_entropy(cls_logits, labels, reduction='sum')
        bbox_loss = generalized_box_iou_loss(pos_bboxes, gt_boxes[pos_gt_inds].to_xyxy()).sum()
        return {
            'loss_cls': CLS_LOSS_WEIGHT * cls_loss / avg_factor,
            'loss_bbox': BBOX_LOSS_WEIGHT * bbox_loss / avg_factor,
            **self._compute_edge_losses(pyramid, flat_feats, grid, coarse_boxes, pos_gt_inds, gt_boxes),
        }

    def predict(
        self, pyramid: Pyramid, proposals: Sequence[InstanceData], data_samples: SampleList, rescale: bool = False
    ) -> list[InstanceData]:
        """Return each image's detections for its `proposals`, which need `bboxes` and `scores`.

        With `rescale`, the boxes are in the coordinates of the original image.
        """
        grid = PyramidGrid(pyramid, STRIDES, get_img_shapes(data_samples))
        detections = self.predict_tensors(pyramid, grid, stack_proposals(proposals), skips_padding=True)
        return split_detections(detections, data_samples, rescale)

    def predict_tensors(
        self, pyramid: Pyramid, grid: PyramidGrid, proposals: DetectionBatch, skips_padding: bool = False
    ) -> DetectionBatch:
        """Return the detections for `proposals`, in the input's coordinates. All shapes are static.

        `skips_padding` gives the same detections with less arithmetic. From the final NMS on, it leaves out the rows
        that cannot change the result, and so reads their number back.
        """
        config = self.settings.postprocess_config
        flat_feats = flatten_pyramid(pyramid)
        bboxes, scores = self._score_proposals(pyramid, flat_feats, grid, proposals)
        is_exporting = not isinstance(grid.cells_per_image, int)  # The NMS cannot have a data-dependent size there.
        candidates = _select_candidates(bboxes, scores, config, skips_padding and not is_exporting)
        coarse = apply_box_voting(apply_static_nms(candidates, config), bboxes, scores, VOTING_IOU_THR)
        detections = self._refine_detections(pyramid, flat_feats, grid, coarse, skips_padding)
        return detections.restrict(detections.scores > config.score_thr).select_topk(NO_LIMIT)

    def _score_proposals(
        self, pyramid: Pyramid, flat_feats: Tensor, grid: PyramidGrid, proposals: DetectionBatch
    ) -> tuple[Tensor, Tensor]:
        """Return coarse boxes, [B, P, 4], and scores, [B, P, C], which are zero up to `score_thr` and for padding."""
        cls_logits, bboxes = self._bbox_forward(pyramid, flat_feats, grid, Boxes.from_batch(proposals.bboxes))
        cls_probs = cls_logits.softmax(1)[:, :-1]
        scores = compute_detection_scores(cls_probs, proposals.scores.flatten(), self.proposal_power)
        is_candidate = (scores > self.settings.postprocess_config.score_thr) & proposals.valid_mask.flatten()[:, None]
        scores = torch.where(is_candidate, scores, 0).view(*proposals.scores.shape, self.num_classes)
        return clip_bboxes(grid, bboxes.view_as(proposals.bboxes)), scores

    def _refine_detections(
        self, pyramid: Pyramid, flat_feats: Tensor, grid: PyramidGrid, coarse: DetectionBatch, skips_padding: bool
    ) -> DetectionBatch:
        """Refine the boxes that score above `refine_thr`, and multiply each score by its box's predicted IoU."""
        refine_mask = (coarse.valid_mask & (coarse.scores > self.settings.refine_thr)).flatten()
        coarse_boxes = Boxes.from_batch(coarse.bboxes)
        rows = refine_mask.nonzero()[:, 0] if skips_padding else slice(None)
        refined_bboxes, iou_logits = self._edge_forward(pyramid, flat_feats, grid, coarse_boxes[rows])
        unrefined = F.pad(coarse.bboxes.flatten(0, 1), (0, 1), value=UNREFINED_IOU)  # [B * N, 5]: box and IoU
        refined = unrefined.clone()
        refined[rows] = torch.cat([refined_bboxes, iou_logits.sigmoid()[:, None]], dim=1)
        results = torch.where(refine_mask[:, None], refined, unrefined).view(*coarse.scores.shape, 5)
        return replace(coarse, bboxes=clip_bboxes(grid, results[..., :4]), scores=coarse.scores * results[..., 4])

    def _bbox_forward(
        self, pyramid: Pyramid, flat_feats: Tensor, grid: PyramidGrid, rois: Boxes
    ) -> tuple[Tensor, Tensor]:
        """Return class logits, [K, C + 1] with the background last, and class-agnostic coarse boxes, [K, 4]."""
        pyramid_feats = _pool_pyramid(
            flat_feats, grid, rois.scale(CLS_ROI_SCALE), CLS_FINEST_SCALE, CLS_ROI_SIZE, CLS_SAMPLING_RATIO
        )
        last_feats = _pool_backbone_feat(pyramid.last_feat, self.last_spec, rois, LAST_ROI_SIZE, CLS_SAMPLING_RATIO)
        with autocast_cpu_bfloat16(flat_feats.device, self.use_bfloat16):
            pyramid_feats = pyramid_feats.permute(0, 2, 3, 1).flatten(1)
            last_feats = last_feats.permute(0, 2, 3, 1).flatten(1)
            hidden = self.hidden(self.fc_pyramid(pyramid_feats) + self.fc_last(last_feats))
            cls_logits = self.fc_cls(hidden)
            deltas = self.fc_reg(hidden)
        return cls_logits.float(), self.bbox_coder.decode(rois.to_xyxy(), deltas.float())

    def _edge_forward(
        self, pyramid: Pyramid, flat_feats: Tensor, grid: PyramidGrid, coarse_boxes: Boxes
    ) -> tuple[Tensor, Tensor]:
        """Return the refined boxes, [K, 4], and the logits of their IoU, [K]."""
        rois = coarse_boxes.scale(ROI_SCALE)
        pyramid_feats = _pool_pyramid(flat_feats, grid, rois, EDGE_FINEST_SCALE, ROI_SIZE, sampling_ratio=1)
        detail_feats = _pool_backbone_feat(pyramid.detail_feat, self.detail_spec, rois, ROI_SIZE, sampling_ratio=1)
        with autocast_cpu_bfloat16(flat_feats.device, self.use_bfloat16):
            roi_feats = self.from_pyramid(pyramid_feats) + self.from_detail(detail_feats)
            return self.edges(roi_feats, coarse_boxes.to_xyxy())

    def _compute_edge_losses(
        self,
        pyramid: Pyramid,
        flat_feats: Tensor,
        grid: PyramidGrid,
        coarse_boxes: Boxes,
        coarse_gt_inds: Tensor,
        gt_boxes: Boxes,
    ) -> dict[str, Tensor]:
        """Up to half of the samples are `coarse_boxes`. The rest are jittered `gt_boxes`, in round-robin order.

        The sample count is constant, so that oneDNN compiles its kernels once.
        """
        if not len(gt_boxes):  # distributed training needs every parameter in the graph
            modules = (self.from_pyramid, self.from_detail, self.edges)
            zero = 0 * torch.stack([parameter.sum() for module in modules for parameter in module.parameters()]).sum()
            return {'loss_edges': zero, 'loss_quality': zero}
        device = flat_feats.device
        sample_count = self.settings.edge_examples * grid.num_images
        coarse_inds = torch.randperm(len(coarse_boxes), device=device)[: sample_count // 2]
        gt_order = torch.randperm(len(gt_boxes), device=device)
        gt_inds = gt_order[torch.arange(sample_count - len(coarse_inds), device=device) % len(gt_boxes)]
        sampled_boxes = Boxes.cat(coarse_boxes[coarse_inds], _jitter_boxes(gt_boxes[gt_inds], EDGE_JITTER_STD))
        target_bboxes = gt_boxes[torch.cat([coarse_gt_inds[coarse_inds], gt_inds])].to_xyxy()
        bboxes, iou_logits = self._edge_forward(pyramid, flat_feats, grid, sampled_boxes)
        target_ious = bbox_overlaps(bboxes.detach(), target_bboxes, is_aligned=True)
        return {
            'loss_edges': EDGE_LOSS_WEIGHT * generalized_box_iou_loss(bboxes, target_bboxes).mean(),
            'loss_quality': IOU_LOSS_WEIGHT * F.binary_cross_entropy_with_logits(iou_logits, target_ious),
        }


def _select_candidates(
    bboxes: Tensor, scores: Tensor, config: PostprocessConfig, skips_padding: bool
) -> DetectionBatch:
    """Return the best pairs of a box in `bboxes`, [B, P, 4], and a class in `scores`, [B, P, C], sorted by score."""
    _, num_proposals, num_classes = scores.shape
    pair_scores = scores.flatten(1)
    limit: Any = pair_scores.shape[1]
    if config.max_per_img != NO_LIMIT:
        limit = torch.sym_max(CANDIDATES_PER_DETECTION * config.max_per_img, CLASSES_PER_PROPOSAL * num_proposals)
    if skips_padding:
        limit = min(limit, int(pair_scores.count_nonzero(1).max()))
    top_scores, pair_inds = pair_scores.topk(torch.sym_min(limit, pair_scores.shape[1]), dim=1)
    top_bboxes = bboxes.gather(1, (pair_inds // num_classes)[..., None].expand(-1, -1, 4))
    return DetectionBatch(top_bboxes, top_scores, pair_inds % num_classes, top_scores > 0)


def _pool_pyramid(
    flat_feats: Tensor, grid: PyramidGrid, boxes: Boxes, finest_scale: float, output_size: int, sampling_ratio: int
) -> Tensor:
    """Return [K, D, output_size, output_size]: RoIAlign of each of `boxes` on the level that fits its size."""
    rois = torch.cat([boxes.batch_idx[:, None], boxes.to_xyxy()], dim=1)
    levels = map_roi_levels(rois, finest_scale, len(grid.strides))
    return roi_align(flat_feats, grid, rois, levels, output_size, sampling_ratio)


def _pool_backbone_feat(feat: Tensor, spec: FeatureSpec, boxes: Boxes, output_size: int, sampling_ratio: int) -> Tensor:
    """As `_pool_pyramid`, on the last `spec.channels` channels of one backbone feature map, [B, D, H, W]."""
    grid = PyramidGrid([feat], [spec.stride], [(1, 1)] * feat.shape[0])
    # RoIAlign assumes that the first cell is centered at stride / 2.
    shifted_boxes = replace(boxes, centers=boxes.centers + spec.stride / 2 - spec.origin)
    flat_feats = flatten_pyramid([feat[:, -spec.channels :]])
    return _pool_pyramid(flat_feats, grid, shifted_boxes, 1, output_size, sampling_ratio)


def _jitter_boxes(boxes: Boxes, relative_std: float) -> Boxes:
    noise = torch.randn(len(boxes), 4, device=boxes.batch_idx.device).clamp(-2, 2)
    return Boxes.from_xyxy(boxes.to_xyxy() + noise * relative_std * boxes.sizes.repeat(1, 2), boxes.batch_idx)
