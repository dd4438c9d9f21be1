"""The presets' Faster R-CNN. It augments the pixels or, so that they can be cached, a frozen backbone's features."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import TwoStageDetector
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.structures import DetDataSample, OptSampleList, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from ga_plugin.core.grid import ImageShapes
from ga_plugin.core.postprocess import DetectionBatch
from ga_plugin.models.augmentation import AugmentSchema, augment_features, augment_pixels
from ga_plugin.models.data_samples import get_img_shapes, split_detections
from ga_plugin.models.dense_heads.base_guided_head import GuidedHead
from ga_plugin.registry import MODELS
from ga_plugin.utils.validation import validate_settings

Config = dict[str, Any]
# Maps an image, [3, H, W], to the backbone's feature maps, each [D, h, w].
FeatureSource = Callable[[Tensor], Sequence[Tensor]]


@MODELS.register_module()
class FeatureRCNN(TwoStageDetector):
    """The presets' detector. Its methods take `feature_cache`, a memoized `compute_image_features`, as an argument.

    Args:
        backbone: The config of a `TimmBackbone`. The other components' input channels are derived from it.
        neck: The config of a `LightPyramid`.
        rpn_head: The config of a guided or a plain RPN head.
        roi_head: The config of an `EdgeRoIHead`.
        train_cfg: Holds `rpn`, `rpn_proposal`, `rcnn`, and `augment`, an `AugmentSchema`.
        test_cfg: Holds `rpn` and `rcnn`.
        data_preprocessor: The config of a `ChannelsLastPreprocessor`.
        use_bfloat16: Passed to the backbone, the neck and the RoI head.
    """

    def __init__(
        self,
        backbone: Config,
        neck: Config,
        rpn_head: Config,
        roi_head: Config,
        train_cfg: Any = None,
        test_cfg: Any = None,
        data_preprocessor: Config | None = None,
        use_bfloat16: bool = True,
        init_cfg: Config | list[Config] | None = None,
    ):
        super(TwoStageDetector, self).__init__(data_preprocessor=data_preprocessor, init_cfg=init_cfg)
        self.train_cfg = train_cfg
        self.test_cfg = test_cfg
        train_cfg = train_cfg or {}
        self.augment_settings = validate_settings(AugmentSchema, train_cfg.get('augment') or {}, 'train_cfg.augment')
        self.backbone = _build_module(backbone, use_bfloat16=use_bfloat16)
        self.neck = _build_module(neck, inputs=self.backbone.specs, use_bfloat16=use_bfloat16)
        self.rpn_head = _build_module(
            rpn_head, in_channels=self.neck.out_channels, train_cfg=train_cfg.get('rpn'), test_cfg=test_cfg.rpn
        )
        self.roi_head = _build_module(
            roi_head,
            in_channels=self.neck.out_channels,
            detail=self.backbone.specs[0],
            last=self.backbone.last_spec,
            train_cfg=train_cfg.get('rcnn'),
            test_cfg=test_cfg.rcnn,
            use_bfloat16=use_bfloat16,
        )
        for module in (self.neck, self.roi_head):
            module.to(memory_format=torch.channels_last)

    @property
    def with_bbox(self) -> bool:
        return True

    def forward(
        self,
        inputs: Tensor,
        data_samples: OptSampleList = None,
        mode: str = 'tensor',
        feature_cache: FeatureSource | None = None,
    ) -> Any:
        """Dispatch on `mode` as MMDetection does. `inputs` is [B, 3, H, W]."""
        if mode == 'loss':
            return self.loss(inputs, data_samples, feature_cache)
        if mode == 'predict':
            return self.predict(inputs, data_samples, feature_cache=feature_cache)
        return super().forward(inputs, data_samples, mode)

    def extract_feat(self, batch_inputs: Tensor, feature_cache: FeatureSource | None = None) -> Any:
        """Return the neck's `Pyramid` for `batch_inputs`, [B, 3, H, W]."""
        if feature_cache is None:
            return self.neck(self.backbone(batch_inputs))
        return self.neck(_stack_features([feature_cache(image) for image in batch_inputs]))

    def compute_image_features(self, image: Tensor) -> list[Tensor]:
        """Return the backbone's feature maps, each [D, h, w], for one `image`, [3, H, W]."""
        return [feat[0] for feat in self.backbone(image[None].contiguous(memory_format=torch.channels_last))]

    def loss(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, feature_cache: FeatureSource | None = None
    ) -> dict[str, Any]:
        """Return the losses of both stages for `batch_inputs`, [B, 3, H, W]."""
        if self.backbone.frozen:
            get_features = feature_cache or self.compute_image_features
            feats, augmented_samples = self._compute_frozen_features(batch_inputs, batch_data_samples, get_features)
        else:
            images, augmented_samples = augment_pixels(batch_inputs, batch_data_samples, self.augment_settings)
            feats = self.backbone(images)
        pyramid = self.neck(feats)
        rpn_samples = [_make_class_agnostic(data_sample) for data_sample in augmented_samples]
        rpn_losses, proposals = self.rpn_head.loss_and_predict(pyramid, rpn_samples, self.train_cfg.rpn_proposal)
        return rpn_losses | self.roi_head.loss(pyramid, proposals, augmented_samples)

    def predict(
        self,
        batch_inputs: Tensor,
        batch_data_samples: SampleList,
        rescale: bool = True,
        feature_cache: FeatureSource | None = None,
    ) -> SampleList:
        """Return `batch_data_samples` with `pred_instances`. Their `proposals`, if any, replace the RPN's."""
        has_proposals = batch_data_samples[0].get('proposals') is not None
        if self.has_static_shapes and not has_proposals:
            img_shapes = get_img_shapes(batch_data_samples)
            detections = self.predict_tensors(batch_inputs, img_shapes, skips_padding=True, feature_cache=feature_cache)
            results = split_detections(detections, batch_data_samples, rescale)
        else:
            pyramid = self.extract_feat(batch_inputs, feature_cache)
            if has_proposals:
                proposals = [data_sample.proposals for data_sample in batch_data_samples]
            else:
                proposals = self.rpn_head.predict(pyramid, batch_data_samples, rescale=False)
            results = self.roi_head.predict(pyramid, proposals, batch_data_samples, rescale=rescale)
        return self.add_pred_to_datasample(batch_data_samples, results)

    @property
    def has_static_shapes(self) -> bool:
        """Whether `predict_tensors` applies. MMDetection's RPN head has shapes that depend on the image."""
        return isinstance(self.rpn_head, GuidedHead)

    @torch.no_grad()
    def predict_tensors(
        self,
        batch_inputs: Tensor,
        img_shapes: ImageShapes,
        skips_padding: bool = False,
        feature_cache: FeatureSource | None = None,
    ) -> DetectionBatch:
        """Return the detections of `batch_inputs`, [B, 3, H, W], whose images have `img_shapes` before padding.

        All shapes are static, unless `skips_padding`: see `EdgeRoIHead.predict_tensors`.
        """
        pyramid = self.extract_feat(batch_inputs, feature_cache)
        dense_outputs = self.rpn_head.forward_dense(pyramid, img_shapes)
        proposals = self.rpn_head.predict_tensors(dense_outputs, self.rpn_head.get_postprocess_config())
        return self.roi_head.predict_tensors(pyramid, dense_outputs.grid, proposals, skips_padding)

    def _compute_frozen_features(
        self, images: Tensor, data_samples: SampleList, get_features: FeatureSource
    ) -> tuple[list[Tensor], SampleList]:
        """Return the backbone's feature maps of `images`, augmented one image at a time, and their annotations."""
        feats_per_image = []
        augmented_samples = []
        for image, data_sample in zip(images, data_samples, strict=True):
            # Remove the batch's padding, so that an image has the same features in any batch.
            height, width = data_sample.pad_shape[:2]
            feats = get_features(image[:, :height, :width])
            feats, augmented_sample = augment_features(feats, self.backbone.specs, data_sample, self.augment_settings)
            feats_per_image.append(feats)
            augmented_samples.append(augmented_sample)
        return _stack_features(feats_per_image), augmented_samples


def _build_module(module_cfg: Config, **overrides: Any) -> Any:
    return MMDET_MODELS.build({**module_cfg, **overrides})


def _stack_features(feats_per_image: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Pad and stack each level's maps, [D, h, w], to [B, D, H, W] in channels-last layout. One image is not copied."""
    batch_feats = []
    for level_feats in zip(*feats_per_image, strict=True):
        nhwc_feats = [feat.permute(1, 2, 0)[None] for feat in level_feats]
        stacked = nhwc_feats[0]
        if len(nhwc_feats) > 1:
            height = max(feat.shape[1] for feat in nhwc_feats)
            width = max(feat.shape[2] for feat in nhwc_feats)
            stacked = torch.cat(
                [F.pad(feat, (0, 0, 0, width - feat.shape[2], 0, height - feat.shape[1])) for feat in nhwc_feats]
            )
        batch_feats.append(stacked.permute(0, 3, 1, 2))
    return batch_feats


def _make_class_agnostic(data_sample: DetDataSample) -> DetDataSample:
    """Return a shallow copy of `data_sample` whose gt labels are all 0."""
    gt_instances = data_sample.gt_instances
    result = copy.copy(data_sample)
    result.gt_instances = InstanceData(bboxes=gt_instances.bboxes, labels=torch.zeros_like(gt_instances.labels))
    return result
