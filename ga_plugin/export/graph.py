"""Traceable modules that map images to their detections."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import RPN, FasterRCNN, RPNHead, SingleRoIExtractor, StandardRoIHead
from torch import Tensor, nn

from ga_plugin.core.grid import PyramidGrid
from ga_plugin.core.ops.ragged import NO_LIMIT
from ga_plugin.core.postprocess import DetectionBatch
from ga_plugin.errors import InputError
from ga_plugin.export.mmdet_heads import predict_plain_proposals, predict_standard_roi_head
from ga_plugin.export.resize import MatrixResizeMode
from ga_plugin.models.dense_heads.guided_rpn_head import GuidedAnchorHead
from ga_plugin.models.detectors.feature_rcnn import FeatureRCNN
from ga_plugin.models.detectors.submodules import get_dense_head
from ga_plugin.models.roi_heads.edge_roi_head import EdgeRoIHead
from ga_plugin.models.roi_heads.proposal_scored_roi_heads import ProposalScoredRoIHead
from ga_plugin.models.roi_heads.roi_extractor import RoIExtractor

# The options of mmcv's NMS that change its result. The graph implements only these values.
NMS_DEFAULTS = {'type': 'nms', 'class_agnostic': False, 'max_num': -1, 'offset': 0, 'score_threshold': 0}


class _Graph(nn.Module):
    """Wraps the detector `model` for tracing, and raises `InputError` if it cannot be exported."""

    def __init__(self, model: Any):
        super().__init__()
        if type(model) not in (RPN, FasterRCNN, FeatureRCNN):
            raise InputError(
                f'model.type={type(model).__name__} cannot be exported; expected a preset, RPN or FasterRCNN.'
            )
        _check_rpn_head(get_dense_head(model))
        roi_head = getattr(model, 'roi_head', None)
        if roi_head and not isinstance(roi_head, EdgeRoIHead):
            _check_standard_roi_head(roi_head)
        self.model = model

    def _normalize_images(self, images: Tensor) -> Tensor:
        """Map `images`, [B, H, W, 3] float32 BGR, to [B, 3, H, W], as the model's data preprocessor does."""
        preprocessor = self.model.data_preprocessor
        pixels = images.permute(0, 3, 1, 2)
        if preprocessor._channel_conversion:
            pixels = pixels.flip(1)
        return (pixels - preprocessor.mean) / preprocessor.std if preprocessor._enable_normalize else pixels

    def _predict_batch(self, inputs: Tensor, image_shapes: Tensor, skips_padding: bool) -> DetectionBatch:
        rpn_head = get_dense_head(self.model)
        with MatrixResizeMode():
            pyramid = self.model.extract_feat(inputs)
        is_guided = isinstance(rpn_head, GuidedAnchorHead)
        if is_guided:
            dense_outputs = rpn_head.forward_dense(pyramid, image_shapes)
            grid = dense_outputs.grid
            proposals = rpn_head.predict_tensors(dense_outputs, rpn_head.get_postprocess_config())
        else:
            grid = PyramidGrid(pyramid, [stride for stride, _ in rpn_head.prior_generator.strides], image_shapes)
            proposals = predict_plain_proposals(rpn_head, pyramid, grid)
        roi_head = getattr(self.model, 'roi_head', None)
        max_per_img = rpn_head.get_postprocess_config().max_per_img if is_guided else rpn_head.test_cfg.max_per_img
        if roi_head and max_per_img != NO_LIMIT and not isinstance(proposals.scores.shape[1], int):
            proposals = proposals.pad_rows(max_per_img)  # A symbolic row count would slow the trace severalfold.
        if isinstance(roi_head, EdgeRoIHead):
            return roi_head.predict_tensors(pyramid, grid, proposals, skips_padding)
        return predict_standard_roi_head(roi_head, pyramid, grid, proposals) if roi_head else proposals


class ImageGraph(_Graph):
    """The graph for one image of any size."""

    INPUT_NAMES = ('image',)
    OUTPUT_NAMES = ('boxes', 'scores', 'labels')

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Map `image`, [H, W, 3] uint8 BGR, to bboxes [N, 4], scores [N] and labels [N], by descending score."""
        preprocessor = self.model.data_preprocessor
        divisor = preprocessor.pad_size_divisor
        pad_bottom, pad_right = ((side + divisor - 1) // divisor * divisor - side for side in image.shape[:2])
        inputs = F.pad(
            self._normalize_images(image.float()[None]), (0, pad_right, 0, pad_bottom), value=preprocessor.pad_value
        )
        detections = self._predict_batch(inputs, torch.tensor([image.shape[:2]]), skips_padding=True)
        rows = detections.valid_mask[0].nonzero()[:, 0]
        return tuple(tensor[0, rows] for tensor in (detections.bboxes, detections.scores, detections.labels))


class BatchGraph(_Graph):
    """The graph for a batch of a fixed shape. For a guided preset or RPN, every shape in it is static."""

    INPUT_NAMES = ('images', 'image_shapes')
    OUTPUT_NAMES = ('boxes', 'scores', 'labels', 'counts')

    def forward(self, images: Tensor, image_shapes: Tensor) -> tuple[Tensor, ...]:
        """Return bboxes [B, N, 4], scores [B, N], labels [B, N] and counts [B]. Rows after the count are zero.

        Args:
            images: [B, H, W, 3] uint8 BGR, with each image at the top left.
            image_shapes: [B, 2], each image's height and width. The pixels outside are ignored.
        """
        is_inside_y = torch.arange(images.shape[1]) < image_shapes[:, :1]
        is_inside_x = torch.arange(images.shape[2]) < image_shapes[:, 1:]
        is_inside = is_inside_y[:, None, :, None] & is_inside_x[:, None, None, :]
        inputs = torch.where(is_inside, self._normalize_images(images.float()), self.model.data_preprocessor.pad_value)
        detections = self._predict_batch(inputs, image_shapes, skips_padding=False)
        valid_mask = detections.valid_mask
        bboxes = torch.where(valid_mask[..., None], detections.bboxes, 0)
        scores, labels = (torch.where(valid_mask, tensor, 0) for tensor in (detections.scores, detections.labels))
        return bboxes, scores, labels, valid_mask.sum(1)


def _check_rpn_head(rpn_head: Any) -> None:
    if isinstance(rpn_head, GuidedAnchorHead):
        return
    if type(rpn_head) is not RPNHead or not rpn_head.use_sigmoid_cls:
        raise InputError(
            f'model.rpn_head, of type {type(rpn_head).__name__}, cannot be exported; expected '
            'ga_plugin.GuidedAnchorHead, or RPNHead with loss_cls.use_sigmoid=True.'
        )
    _check_nms_options(rpn_head.test_cfg.nms, 'model.test_cfg.rpn.nms')


def _check_standard_roi_head(roi_head: Any) -> None:
    if type(roi_head) not in (StandardRoIHead, ProposalScoredRoIHead) or roi_head.with_shared_head:
        raise InputError(
            f'model.roi_head, of type {type(roi_head).__name__}, cannot be exported; expected StandardRoIHead or '
            'ga_plugin.ProposalScoredRoIHead, with no shared_head.'
        )
    if not isinstance(roi_head.bbox_roi_extractor, RoIExtractor | SingleRoIExtractor):
        raise InputError(
            f'model.roi_head.bbox_roi_extractor.type={type(roi_head.bbox_roi_extractor).__name__} cannot be exported; '
            'expected SingleRoIExtractor or ga_plugin.RoIExtractor.'
        )
    if roi_head.bbox_head.custom_cls_channels:
        raise InputError(
            f'model.roi_head.bbox_head.loss_cls.type={type(roi_head.bbox_head.loss_cls).__name__} cannot be exported; '
            'expected a loss with softmax scores.'
        )
    _check_nms_options(roi_head.test_cfg.nms, 'model.test_cfg.rcnn.nms')


def _check_nms_options(nms_cfg: dict[str, Any], key: str) -> None:
    for name, default in NMS_DEFAULTS.items():
        if nms_cfg.get(name, default) != default:
            raise InputError(
                f'{key}.{name}={nms_cfg[name]!r} cannot be exported; expected {default!r}, as in plain NMS.'
            )
