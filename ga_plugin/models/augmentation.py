"""The presets' augmentation of a batch and its annotations: of the pixels, or of a frozen backbone's features."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from pydantic import Field
from torch import Tensor

from ga_plugin.core.feature_transforms import MIN_VISIBILITY, FeatureSpec, ResizeCropTransform, round_up_size
from ga_plugin.core.pixel_transforms import jitter_colors, render_patches, sample_crop, sample_mosaic
from ga_plugin.utils.setting_types import Number, PositiveUnitFloat, Schema, UnitFloat

ScaleFactor = Annotated[Number, Field(ge=1, description='a number of 1 or more')]
# Maps boxes, [N, 4], to the transformed boxes and their [N] visible area fractions.
BoxTransform = Callable[[Tensor], tuple[Tensor, Tensor]]

MIN_CANVAS_SIDE = 64  # in pixels; batch normalization needs several cells at stride 32, even for one image


class AugmentSchema(Schema):
    """`train_cfg.augment` of `FeatureRCNN`. docs/presets.md describes each key."""

    prob: UnitFloat = 0
    max_zoom: ScaleFactor = 1
    max_stretch: ScaleFactor = 1
    crop: PositiveUnitFloat = 1
    mosaic_prob: UnitFloat = 0
    color_jitter: UnitFloat = 0


def augment_pixels(images: Tensor, data_samples: SampleList, settings: AugmentSchema) -> tuple[Tensor, SampleList]:
    """With probability `settings.prob`, replace each of `images`, [B, 3, H, W], with a crop or a mosaic."""
    if torch.rand(()) >= settings.prob:
        return images, data_samples
    image_sizes = [(data_sample.img_shape[1], data_sample.img_shape[0]) for data_sample in data_samples]
    max_side = round_up_size(settings.crop * max(map(max, image_sizes)))
    height, width = (max(min(side, max_side), MIN_CANVAS_SIDE) for side in images.shape[2:])
    arguments = image_sizes, (width, height), settings.max_zoom, settings.max_stretch
    patches_per_canvas = [
        sample_mosaic(index, *arguments) if torch.rand(()) < settings.mosaic_prob else [sample_crop(index, *arguments)]
        for index in range(len(images))
    ]
    canvases = jitter_colors(render_patches(images, patches_per_canvas, (width, height)), settings.color_jitter)
    metainfo = dict.fromkeys(('img_shape', 'pad_shape'), (height, width))
    return canvases, [
        _merge_annotations([(data_samples[patch.image_index], patch.apply_bboxes) for patch in patches], metainfo)
        for patches in patches_per_canvas
    ]


def augment_features(
    feats: Sequence[Tensor], specs: Sequence[FeatureSpec], data_sample: DetDataSample, settings: AugmentSchema
) -> tuple[Sequence[Tensor], DetDataSample]:
    """With probability `settings.prob`, resize and crop one image's `feats`, each [D, h, w] as `specs` describes."""
    if torch.rand(()) >= settings.prob:
        return feats, data_sample
    height, width = data_sample.img_shape
    transform = ResizeCropTransform.sample(width, height, settings.max_zoom, settings.max_stretch, settings.crop)
    feats = [transform.apply_features(feat, spec) for feat, spec in zip(feats, specs, strict=True)]
    pad_shape = tuple(side * specs[0].stride for side in feats[0].shape[1:])
    metainfo = {'img_shape': transform.size[::-1], 'pad_shape': pad_shape}
    return feats, _merge_annotations([(data_sample, transform.apply_bboxes)], metainfo)


def _merge_annotations(
    sources: Sequence[tuple[DetDataSample, BoxTransform]], metainfo: Mapping[str, tuple[int, ...]]
) -> DetDataSample:
    """Return a sample with the transformed boxes of all `sources`. A mostly cropped gt box becomes an ignored box."""
    gt_results = [transform(data_sample.gt_instances.bboxes) for data_sample, transform in sources]
    bboxes, visibility = map(torch.cat, zip(*gt_results, strict=True))
    labels = torch.cat([data_sample.gt_instances.labels for data_sample, _ in sources])
    keep_mask = visibility > MIN_VISIBILITY
    ignored_bboxes = []
    for data_sample, transform in sources:
        if data_sample.get('ignored_instances'):
            crowd_bboxes, crowd_visibility = transform(data_sample.ignored_instances.bboxes)
            ignored_bboxes.append(crowd_bboxes[crowd_visibility > 0])
    ignored_bboxes.append(bboxes[~keep_mask & (visibility > 0)])
    return DetDataSample(
        metainfo=metainfo,
        gt_instances=InstanceData(bboxes=bboxes[keep_mask], labels=labels[keep_mask]),
        ignored_instances=InstanceData(bboxes=torch.cat(ignored_bboxes)),
    )
