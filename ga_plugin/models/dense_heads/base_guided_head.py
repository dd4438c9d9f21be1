"""The training and inference steps that all guided heads share.

pyramid -> location + shape -> select cells -> anchors -> [match, sample] -> adapt -> score + refine -> NMS

Shapes: B images, C cells per image over all levels, D channels, K selected cells, A anchors per cell, G gt boxes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from mmdet.registry import TASK_UTILS as MMDET_TASK_UTILS
from mmdet.structures import SampleList
from mmengine.model import BaseModule, bias_init_with_prob
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ga_plugin.core.adaption import AnchorSpans, FeatureAdaption
from ga_plugin.core.aligned_targets import list_candidate_centers, select_aligned_centers
from ga_plugin.core.anchors import build_anchors
from ga_plugin.core.balance import compute_rarity_weights, compute_sample_weights
from ga_plugin.core.boxes import Boxes
from ga_plugin.core.grid import Cells, ImageShapes, PyramidGrid
from ga_plugin.core.ignore_regions import compute_ignore_mask
from ga_plugin.core.location_targets import LocationTargets, build_location_targets
from ga_plugin.core.matching import Matches
from ga_plugin.core.postprocess import DetectionBatch, PostprocessConfig
from ga_plugin.core.selection import CellSelection, select_cells
from ga_plugin.core.shape_targets import build_shape_targets
from ga_plugin.errors import InputError
from ga_plugin.models.data_samples import get_gt_boxes_and_labels, get_ignored_boxes, get_img_shapes, split_detections
from ga_plugin.models.head_settings import Config, HeadDefaults, parse_postprocess_config, parse_train_settings
from ga_plugin.models.losses.guided_losses import AnchorLosses, LocationLoss, ShapeLoss
from ga_plugin.models.task_modules.anchor_generator import AnchorGenerator
from ga_plugin.registry import build_component
from ga_plugin.utils.setting_types import PositiveFloats, PositiveInt, UnitFloat

# The initial location probability. Few cells are centers, so a higher one lets the negatives dominate the first steps.
LOCATION_PRIOR = 0.01
# The initial weights of the published models, which MMDetection 1 and 2.0 trained.
WEIGHT_INIT_STD = 0.01
OFFSET_INIT_STD = 0.1


@dataclass(frozen=True)
class DenseOutputs:
    """What a head computes at every cell. The output of a disabled branch is None."""

    grid: PyramidGrid
    flat_feats: tuple[Tensor, ...]  # [B * C, D] for each feature adaption: its input
    loc_logits: Tensor | None  # [B * C]
    shape_preds: Tensor | None  # [B * C, 2]
    candidate_mask: Tensor  # [B, C]: the cells that can be selected
    selection: CellSelection

    @property
    def loc_mask(self) -> Tensor:
        """[B * C]: the selected cells."""
        return self.selection.to_mask(self.grid.cells_per_image).flatten()


@dataclass(frozen=True)
class GroundTruth:
    """The annotations of a batch."""

    boxes: Boxes  # G boxes
    labels: Tensor  # [G]
    weights: Tensor | None  # [G], with `balance_shapes` only
    ignored_boxes: Boxes | None

    def compute_weights(self, gt_inds: Tensor, num_images: int) -> Tensor | None:
        """Return [P]: the loss weight of each positive, from its gt box in `gt_inds`, [P]. None means equal weights."""
        if self.weights is None:
            return None
        return compute_sample_weights(gt_inds, self.boxes, self.weights, num_images)


class GuidedHead(BaseModule):
    """The base class of guided heads. docs/configs.md describes each argument.

    A subclass adds its layers, `forward`, `_forward_sparse` and `predict_tensors`.
    """

    DEFAULTS: ClassVar[HeadDefaults]
    conv_loc: nn.Conv2d | None
    anchors_per_cell = 1

    def __init__(
        self,
        in_channels: PositiveInt,
        num_classes: PositiveInt,
        deform_groups: PositiveInt = 4,
        dilation: PositiveInt = 1,
        sample_spans: PositiveFloats | None = None,
        loc_filter_thr: UnitFloat = 0.01,
        min_kept: UnitFloat = 0.01,
        max_kept: UnitFloat = 0.1,
        keep_padding: bool = False,
        score_with_location: bool = False,
        anchor_generator: Config | None = None,
        bbox_coder: Config | None = None,
        reg_decoded_bbox: bool = False,
        loss_loc: Config | None = None,
        loss_shape: Config | None = None,
        loss_cls: Config | None = None,
        loss_bbox: Config | None = None,
        train_cfg: Config | None = None,
        test_cfg: Config | None = None,
        init_cfg: Config | list[Config] | None = None,
    ):
        super().__init__(init_cfg)
        defaults = self.DEFAULTS
        key = defaults.key
        if sample_spans is not None and len(sample_spans) != deform_groups:
            raise InputError(
                f'{key}.sample_spans has {len(sample_spans)} values; expected one for each of '
                f'deform_groups={deform_groups}.'
            )
        self.in_channels = in_channels
        self.num_classes = num_classes
        self.deform_groups = deform_groups
        self.dilation = dilation
        self.sample_spans = sample_spans
        self.loc_filter_thr = loc_filter_thr
        self.min_kept = min_kept
        self.max_kept = max_kept
        self.keep_padding = keep_padding
        self.score_with_location = score_with_location
        self.training_settings = parse_train_settings(train_cfg or {}, defaults)
        self.test_cfg = test_cfg or {}
        self.get_postprocess_config()  # validates test_cfg before training

        generator_cfg = {**defaults.anchor_generator, **(anchor_generator or {})}
        self.prior_generator = build_component(AnchorGenerator, generator_cfg, f'{key}.anchor_generator')
        self.bbox_coder = MMDET_TASK_UTILS.build({**defaults.bbox_coder, **(bbox_coder or {})})
        self.loss_loc = build_component(LocationLoss, loss_loc or {}, f'{key}.loss_loc')
        self.loss_shape = build_component(ShapeLoss, loss_shape or {}, f'{key}.loss_shape')
        self.anchor_losses = AnchorLosses(loss_cls, loss_bbox, self.bbox_coder, reg_decoded_bbox, defaults)

    def _build_adaption(self, in_channels: int, out_channels: int, with_offsets: bool = True) -> FeatureAdaption:
        if in_channels % self.deform_groups:
            raise InputError(
                f'{self.DEFAULTS.key}.deform_groups={self.deform_groups} must divide the {in_channels} input channels '
                'of the feature adaption.'
            )
        if not with_offsets:
            return FeatureAdaption(in_channels, out_channels, None, self.dilation)
        spans = None
        if self.sample_spans is not None:
            generator = self.prior_generator
            spans = AnchorSpans(tuple(self.sample_spans), generator.base_scale, generator.shape_std)
        return FeatureAdaption(in_channels, out_channels, self.deform_groups, self.dilation, spans)

    def _reset_parameters(self, quick_start: bool, output_convs: Sequence[nn.Module | None]) -> None:
        """Initialize the convolutions near zero, as the reference recipe does.

        That converges too slowly for a short schedule, so `quick_start` uses Kaiming initialization for all but
        `output_convs`, and initializes the offsets to follow the anchor's shape.
        """
        adaptions = [layer for layer in self.modules() if isinstance(layer, FeatureAdaption)]
        offset_convs = [adaption.conv_offset for adaption in adaptions]
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                if quick_start and layer not in output_convs:
                    nn.init.kaiming_normal_(layer.weight)
                else:
                    nn.init.normal_(layer.weight, std=OFFSET_INIT_STD if layer in offset_convs else WEIGHT_INIT_STD)
                if layer.bias is not None:
                    nn.init.constant_(layer.bias, bias_init_with_prob(LOCATION_PRIOR) if layer is self.conv_loc else 0)
        if quick_start:
            for adaption in adaptions:
                adaption.init_offsets_from_shape(self.prior_generator.shape_std)

    def forward(self, x: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Tensor | None, Tensor | None]:
        """Return the `flat_feats`, `loc_logits` and `shape_preds` of `DenseOutputs` for the pyramid `x`."""
        raise NotImplementedError

    def _forward_sparse(self, dense_outputs: DenseOutputs, flat_inds: Tensor) -> tuple[Tensor, Tensor]:
        """Adapt the features at `flat_inds`, [K], and return logits [K, A, num_classes] and box deltas [K, A, 4]."""
        raise NotImplementedError

    def predict_tensors(self, dense_outputs: DenseOutputs, config: PostprocessConfig) -> DetectionBatch:
        """Return the boxes of the selected cells, filtered by `config`."""
        raise NotImplementedError

    @torch.compiler.assume_constant_result
    def get_postprocess_config(self) -> PostprocessConfig:
        """Return the post-processing settings in `test_cfg`."""
        return parse_postprocess_config(self.test_cfg, self.DEFAULTS.test_key, self.DEFAULTS)

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, Tensor]:
        """Return the losses for the pyramid `x`, [B, D, H, W] per level, and the B `batch_data_samples`.

        The result also has `kept` and `centres_covered`, which mmengine logs but does not add to the total loss.
        """
        dense_outputs = self.forward_dense(x, get_img_shapes(batch_data_samples))
        return self._compute_losses(dense_outputs, batch_data_samples)

    def predict(self, x: Sequence[Tensor], batch_data_samples: SampleList, rescale: bool = False) -> list[InstanceData]:
        """Return each image's boxes by descending score. Their meta key `kept` is the fraction of selected cells.

        Args:
            x: The pyramid, [B, D, H, W] per level.
            batch_data_samples: The B samples.
            rescale: Return the boxes in pixels of the original image.
        """
        dense_outputs = self.forward_dense(x, get_img_shapes(batch_data_samples))
        return self.predict_by_dense_outputs(dense_outputs, self.get_postprocess_config(), batch_data_samples, rescale)

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, proposal_cfg: Config | None = None
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        """Return the results of `loss` and `predict` from one dense pass. `proposal_cfg` replaces `test_cfg`."""
        config = parse_postprocess_config(proposal_cfg or self.test_cfg, 'train_cfg.rpn_proposal', self.DEFAULTS)
        dense_outputs = self.forward_dense(x, get_img_shapes(batch_data_samples))
        losses = self._compute_losses(dense_outputs, batch_data_samples)
        training_outputs = self._select_training_cells(dense_outputs)
        proposals = self.predict_by_dense_outputs(training_outputs, config, batch_data_samples)
        return losses, proposals

    def forward_dense(self, x: Sequence[Tensor], img_shapes: ImageShapes) -> DenseOutputs:
        """Predict location and shape at every cell of the pyramid `x`, and select each image's cells.

        `img_shapes` has each image's (height, width) before padding.
        """
        self._check_pyramid(x)
        grid = PyramidGrid(x, self.prior_generator.level_strides, img_shapes)
        flat_feats, loc_logits, shape_preds = self(x)
        valid_mask = grid.compute_valid_mask()
        candidate_mask = torch.ones_like(valid_mask) if self.keep_padding else valid_mask
        selection = self._select_cells(loc_logits, candidate_mask)
        return DenseOutputs(grid, flat_feats, loc_logits, shape_preds, candidate_mask, selection)

    def _refine_anchors(self, dense_outputs: DenseOutputs, flat_inds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the boxes [K * A, 4], scores [K * A, num_classes] and levels [K * A] of the cells `flat_inds`."""
        cells = dense_outputs.grid.get_cells(flat_inds)
        anchors = self._generate_cell_anchors(dense_outputs, flat_inds, cells)
        logits, deltas = self._forward_sparse(dense_outputs, flat_inds)
        bboxes = self.bbox_coder.decode(anchors.to_xyxy(), deltas.flatten(0, 1))
        levels = cells.level[:, None].expand(-1, self.anchors_per_cell).flatten()
        return bboxes, self._compute_scores(logits, dense_outputs, flat_inds), levels

    @torch.no_grad()
    def predict_by_dense_outputs(
        self, dense_outputs: DenseOutputs, config: PostprocessConfig, data_samples: SampleList, rescale: bool = False
    ) -> list[InstanceData]:
        """Return the result of `predict` from `dense_outputs`, with `config` instead of `test_cfg`."""
        detections = self.predict_tensors(dense_outputs, config)
        cell_counts = torch.stack([dense_outputs.selection.is_selected.sum(1), dense_outputs.candidate_mask.sum(1)])
        return split_detections(detections, data_samples, rescale, cell_counts)

    def generate_anchors(self, dense_outputs: DenseOutputs, flat_inds: Tensor) -> Boxes:
        """Return the K * A anchors of the cells `flat_inds`, [K]: guided, or sliding-window with no shape branch."""
        return self._generate_cell_anchors(dense_outputs, flat_inds, dense_outputs.grid.get_cells(flat_inds))

    def _generate_cell_anchors(self, dense_outputs: DenseOutputs, flat_inds: Tensor, cells: Cells) -> Boxes:
        if dense_outputs.shape_preds is None:
            sizes = self.prior_generator.get_sliding_window_sizes(flat_inds.device)[cells.level]
        else:
            shape_preds = dense_outputs.shape_preds.detach()[flat_inds]
            sizes = self.prior_generator.decode_guided_sizes(shape_preds, cells.level)[:, None]
        return build_anchors(cells, sizes)

    def get_loc_targets(
        self, grid: PyramidGrid, gt_boxes: Boxes, ignored_boxes: Boxes | None = None
    ) -> LocationTargets:
        """Return the center, ignore and outside regions of `gt_boxes` and `ignored_boxes` on `grid`."""
        settings = self.training_settings
        base_sizes = self.prior_generator.get_guided_base_sizes(gt_boxes.batch_idx.device)
        return build_location_targets(
            grid, gt_boxes, base_sizes, settings.center_ratio, settings.ignore_ratio, ignored_boxes
        )

    def _check_pyramid(self, x: Sequence[Tensor]) -> None:
        num_levels = len(self.prior_generator.level_strides)
        if len(x) != num_levels or x[0].shape[1] != self.in_channels:
            raise InputError(
                f'The neck gives {len(x)} levels of {x[0].shape[1]} channels, but {self.DEFAULTS.key} has '
                f'{num_levels} anchor_generator.strides and in_channels={self.in_channels}.'
            )

    def _select_cells(self, loc_logits: Tensor | None, candidate_mask: Tensor) -> CellSelection:
        if loc_logits is None:
            return CellSelection.from_mask(candidate_mask)
        loc_scores = loc_logits.detach().sigmoid().view_as(candidate_mask)
        return select_cells(loc_scores, candidate_mask, self.loc_filter_thr, self.min_kept, self.max_kept)

    def _select_training_cells(self, dense_outputs: DenseOutputs) -> DenseOutputs:
        """Without `use_loc_mask`, every candidate cell supplies training anchors and proposals, as in MMDetection."""
        if self.training_settings.use_loc_mask:
            return dense_outputs
        return replace(dense_outputs, selection=CellSelection.from_mask(dense_outputs.candidate_mask))

    def _compute_scores(self, logits: Tensor, dense_outputs: DenseOutputs, flat_inds: Tensor) -> Tensor:
        """Return [K * A, num_classes] from `logits` of [K, A, num_classes]."""
        scores = logits.sigmoid()
        if self.score_with_location and dense_outputs.loc_logits is not None:
            scores = scores * dense_outputs.loc_logits[flat_inds, None, None].sigmoid()
        return scores.flatten(0, 1)

    def _compute_losses(self, dense_outputs: DenseOutputs, data_samples: SampleList) -> dict[str, Tensor]:
        grid = dense_outputs.grid
        gt = self._collect_ground_truth(data_samples)
        loc_targets, shape_centers = self._build_center_targets(dense_outputs, gt)
        losses = self._compute_anchor_losses(self._select_training_cells(dense_outputs), loc_targets, gt)
        if dense_outputs.loc_logits is not None:
            losses['loc'] = self._compute_loc_loss(dense_outputs.loc_logits, loc_targets, gt)
        if dense_outputs.shape_preds is not None:
            losses['shape'] = self._compute_shape_loss(grid, dense_outputs.shape_preds, shape_centers, gt)
        return {
            **{self.DEFAULTS.loss_prefix + name: loss for name, loss in losses.items()},
            'kept': dense_outputs.selection.is_selected.sum() / dense_outputs.candidate_mask.sum(),
            'centres_covered': loc_targets.compute_coverage(dense_outputs.loc_mask),
        }

    def _build_center_targets(
        self, dense_outputs: DenseOutputs, gt: GroundTruth
    ) -> tuple[LocationTargets, LocationTargets]:
        """Return the location targets, and the centers that learn their gt box's shape."""
        settings = self.training_settings
        targets = self.get_loc_targets(dense_outputs.grid, gt.boxes, gt.ignored_boxes)
        if settings.aligned_topk is None or dense_outputs.loc_logits is None or dense_outputs.shape_preds is None:
            return targets, targets
        base_sizes = self.prior_generator.get_guided_base_sizes(gt.labels.device)
        generate_anchors = partial(self.generate_anchors, dense_outputs)
        candidates = list_candidate_centers(targets, base_sizes, settings.ignore_ratio, generate_anchors)
        loc_probs = dense_outputs.loc_logits.detach().sigmoid()
        # All candidates learn the shape, or a level that is not selected could never become the better one.
        return select_aligned_centers(candidates, loc_probs, settings.aligned_topk), candidates

    def _collect_ground_truth(self, data_samples: SampleList) -> GroundTruth:
        boxes, labels = get_gt_boxes_and_labels(data_samples)
        if self.num_classes == 1:
            labels = torch.zeros_like(labels)
        weights = compute_rarity_weights(boxes, len(data_samples)) if self.training_settings.balance_shapes else None
        return GroundTruth(boxes, labels, weights, get_ignored_boxes(data_samples))

    def _compute_loc_loss(self, loc_logits: Tensor, loc_targets: LocationTargets, gt: GroundTruth) -> Tensor:
        center_weights = None if gt.weights is None else loc_targets.compute_center_weights(gt.weights)
        return self.loss_loc(loc_logits, loc_targets, center_weights)

    def _compute_shape_loss(
        self, grid: PyramidGrid, shape_preds: Tensor, loc_targets: LocationTargets, gt: GroundTruth
    ) -> Tensor:
        settings = self.training_settings
        sampler = settings.shape_sampler
        approx_sizes = self.prior_generator.get_sliding_window_sizes(shape_preds.device)
        center_targets = loc_targets if settings.shape_at_centers else None
        targets = build_shape_targets(
            grid, gt.boxes, approx_sizes, settings.shape_matcher_config, sampler, center_targets
        )
        levels = grid.get_cells(targets.flat_inds).level
        pred_sizes = self.prior_generator.decode_guided_sizes(shape_preds[targets.flat_inds], levels)
        target_sizes = gt.boxes.sizes[targets.gt_inds]
        weights = gt.compute_weights(targets.gt_inds, grid.num_images)
        return self.loss_shape(pred_sizes, target_sizes, weights, avg_factor=sampler.num * grid.num_images)

    def _compute_anchor_losses(
        self, dense_outputs: DenseOutputs, loc_targets: LocationTargets, gt: GroundTruth
    ) -> dict[str, Tensor]:
        settings = self.training_settings
        num_images = dense_outputs.grid.num_images
        # Add the center cells to loc_mask, so that a gt box with a low location score still gets positive anchors.
        flat_inds = (dense_outputs.loc_mask | loc_targets.center_mask).nonzero()[:, 0]
        anchors = self.generate_anchors(dense_outputs, flat_inds)
        matches = self._match_anchors(anchors, flat_inds, dense_outputs, loc_targets, gt)
        pos_inds, neg_inds = self._sample_anchors(anchors, matches, num_images)
        sampled_inds = torch.cat([pos_inds, neg_inds])
        logits, deltas = self._forward_sampled_anchors(dense_outputs, flat_inds, sampled_inds)
        pos_gt_inds = matches.gt_inds[pos_inds]
        return self.anchor_losses(
            logits,
            deltas[: len(pos_inds)],
            anchors[pos_inds].to_xyxy(),
            gt.boxes[pos_gt_inds].to_xyxy(),
            gt.labels[pos_gt_inds],
            gt.compute_weights(pos_gt_inds, num_images),
            settings.pos_weight,
            # Without a sampler nearly all anchors are easy negatives, so only the positives normalize the loss.
            avg_factor=max(len(sampled_inds if settings.sampler else pos_inds), 1),
        )

    def _match_anchors(
        self,
        anchors: Boxes,
        flat_inds: Tensor,
        dense_outputs: DenseOutputs,
        loc_targets: LocationTargets,
        gt: GroundTruth,
    ) -> Matches:
        settings = self.training_settings
        inside_mask = _compute_inside_mask(anchors, dense_outputs.grid, settings.allowed_border)
        matches = settings.assigner.match(anchors, gt.boxes, inside_mask)
        if settings.positive_at_centers and dense_outputs.shape_preds is not None:
            matches = matches.add_positives(loc_targets.center_mask[flat_inds], loc_targets.assigned_gt_inds[flat_inds])
        if gt.ignored_boxes:
            matches = replace(matches, neg_mask=matches.neg_mask & ~compute_ignore_mask(anchors, gt.ignored_boxes))
        return matches

    def _sample_anchors(self, anchors: Boxes, matches: Matches, num_images: int) -> tuple[Tensor, Tensor]:
        """Return the indices of the positive and of the negative training anchors."""
        sampler = self.training_settings.sampler
        if sampler is None:
            return matches.pos_mask.nonzero()[:, 0], matches.neg_mask.nonzero()[:, 0]
        return sampler(matches, anchors.batch_idx, num_images)

    def _forward_sampled_anchors(
        self, dense_outputs: DenseOutputs, flat_inds: Tensor, sampled_inds: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return logits [S, num_classes] and deltas [S, 4]. `sampled_inds`, [S], indexes the anchors of `flat_inds`."""
        logits, deltas = self._forward_sparse(dense_outputs, flat_inds[sampled_inds // self.anchors_per_cell])
        row_inds = torch.arange(len(sampled_inds), device=flat_inds.device)
        inds_in_cell = sampled_inds % self.anchors_per_cell
        return logits[row_inds, inds_in_cell], deltas[row_inds, inds_in_cell]


def apply_conv_to_patches(conv: nn.Conv2d, patches: Tensor) -> Tensor:
    """Return [K, out_channels]: `conv` applied to `patches` of [K, kernel area * D], in float32 for the geometry."""
    with torch.autocast(patches.device.type, enabled=False):
        return F.linear(patches.float(), conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)


def _compute_inside_mask(anchors: Boxes, grid: PyramidGrid, allowed_border: float) -> Tensor | None:
    """Return true for each anchor within `allowed_border` pixels of its image, or None for a negative border."""
    if allowed_border < 0:
        return None
    top_left, bottom_right = anchors.to_xyxy().chunk(2, dim=1)
    image_sizes = grid.image_sizes[anchors.batch_idx]
    return ((top_left >= -allowed_border) & (bottom_right < image_sizes + allowed_border)).all(1)
