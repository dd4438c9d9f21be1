"""The evaluation step that predicts detections and proposals from one backbone pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmdet.models import SingleStageDetector, TwoStageDetector
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ga_plugin.evaluation.proposal_metrics import PROPOSAL_COUNTS
from ga_plugin.evaluation.proposal_misses import diagnose_proposal_misses
from ga_plugin.models.data_samples import get_img_shapes
from ga_plugin.models.dense_heads.base_guided_head import GuidedHead
from ga_plugin.models.detectors.feature_rcnn import FeatureRCNN
from ga_plugin.models.detectors.submodules import get_dense_head


def predict_with_proposals(model: Any, inputs: Tensor, data_samples: SampleList, **extract_kwargs: Any) -> SampleList:
    """Return `data_samples` with the detections of `model.predict`, and with the first stage's results.

    Each sample gets `pred_proposals`, in pixels of the original image, with a limit of at least 1,000. The second
    stage receives only the best `max_per_img` of them, as it does in `model.predict`. If the first stage has anchors,
    the meta key `miss_reasons` holds a `MissReason` for each of the sample's `instances`.

    Args:
        model: A detector with a first stage.
        inputs: [B, 3, H, W], the output of the model's data preprocessor.
        data_samples: The B samples.
        **extract_kwargs: Any other outputs of the data preprocessor, which `model.extract_feat` receives.
    """
    head = get_dense_head(model)
    feats = model.extract_feat(inputs, **extract_kwargs)
    if isinstance(head, GuidedHead):
        config = head.get_postprocess_config()
        max_per_img = config.max_per_img
        dense_outputs = head.forward_dense(feats, get_img_shapes(data_samples))
        recall_config = replace(config, max_per_img=max(max_per_img, *PROPOSAL_COUNTS))
        proposals_per_image = head.predict_by_dense_outputs(dense_outputs, recall_config, data_samples)
    else:
        max_per_img = head.test_cfg['max_per_img']
        dense_outputs = None
        proposals_per_image = _predict_mmdet_head(head, feats, data_samples, max(max_per_img, *PROPOSAL_COUNTS))
    has_anchors = hasattr(getattr(head, 'prior_generator', None), 'base_anchors')

    for image_index, (data_sample, proposals) in enumerate(zip(data_samples, proposals_per_image, strict=True)):
        scale_factor = proposals.bboxes.new_tensor(data_sample.scale_factor).repeat(2)
        data_sample.proposals = proposals[:max_per_img]
        data_sample.pred_proposals = proposals.clone()
        data_sample.pred_proposals.bboxes = proposals.bboxes / scale_factor
        if has_anchors:
            original_bboxes = [instance['bbox'] for instance in data_sample.get('instances', ())]
            gt_bboxes = scale_factor * scale_factor.new_tensor(original_bboxes).view(-1, 4)
            miss_reasons = diagnose_proposal_misses(
                head, feats, dense_outputs, image_index, gt_bboxes, data_sample.proposals.bboxes
            )
            data_sample.set_metainfo({'miss_reasons': miss_reasons})
    return _predict_detections(model, inputs, feats, data_samples)


def _predict_mmdet_head(
    head: Any, feats: Sequence[Tensor], data_samples: SampleList, max_per_img: int
) -> list[InstanceData]:
    if type(head).predict is not BaseDenseHead.predict:  # such as Cascade RPN, whose stages have their own test_cfg
        return head.predict(feats, data_samples)
    batch_img_metas = [data_sample.metainfo for data_sample in data_samples]
    test_cfg = ConfigDict(head.test_cfg, max_per_img=max_per_img)
    return head.predict_by_feat(*head(feats), batch_img_metas=batch_img_metas, cfg=test_cfg)


def _predict_detections(model: Any, inputs: Tensor, feats: Sequence[Tensor], data_samples: SampleList) -> SampleList:
    """Run the steps of `model.predict` that follow `extract_feat`, with each sample's `proposals`."""
    if isinstance(model, FeatureRCNN) or type(model).predict is TwoStageDetector.predict:
        proposals_per_image = [data_sample.proposals for data_sample in data_samples]
        detections = model.roi_head.predict(feats, proposals_per_image, data_samples, rescale=True)
    elif type(model).predict is SingleStageDetector.predict:
        detections = model.bbox_head.predict(feats, data_samples, rescale=True)
    else:  # An overridden `predict`, such as Panoptic FPN's, accepts no features and extracts them again.
        return model.predict(inputs, data_samples)
    return model.add_pred_to_datasample(data_samples, detections)
