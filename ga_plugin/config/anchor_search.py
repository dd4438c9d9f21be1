"""Measure how well sliding-window anchors fit a training set, and search for the best scales and ratios."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models.task_modules import AnchorGenerator as SlidingWindowGenerator
from mmengine.config import Config
from torch import Tensor

from ga_plugin.config.anchors import AnchorSettings
from ga_plugin.core.anchor_fit import compute_max_ious, fit_anchors
from ga_plugin.core.boxes import Boxes
from ga_plugin.errors import InputError

IOU_THRESHOLDS = (0.5, 0.7)  # the IoUs at which anchor recall is reported


@dataclass(frozen=True)
class TrainingBoxes:
    """The G gt boxes of a training set, without its crowd regions."""

    boxes: Boxes  # at the training resolution
    labels: Tensor  # [G]
    classes: Sequence[str]


@dataclass(frozen=True)
class AnchorFit:
    """The overlap of A anchor shapes with G gt boxes."""

    sizes: Tensor  # [A, 2]: (w, h) of the anchors on all levels
    ious: Tensor  # [G]: each gt box's maximum IoU with an anchor

    @property
    def smallest_area(self) -> float:
        """The area below which a box cannot reach the lowest IoU threshold with any anchor."""
        return min(IOU_THRESHOLDS) * float(self.sizes.prod(1).min())

    def compute_recall(self, iou_thr: float, mask: Tensor) -> float:
        """Return the fraction of the gt boxes in `mask`, [G], whose IoU is at least `iou_thr`."""
        return float((self.ious[mask] >= iou_thr).double().mean())


def apply_auto_anchors(config: Config, dataset: Any, overridden_keys: Collection[str]) -> list[str]:
    """With `config.auto_anchors`, fit the anchors to `dataset` unless they are overridden. Return log messages."""
    if not config.get('auto_anchors'):
        return []
    config.auto_anchors = False  # The saved config must not be fitted again.
    settings = AnchorSettings.from_config(config)
    if any(key.startswith(settings.key) for key in overridden_keys):
        return []
    scales, ratios = fit_scales_and_ratios(settings, collect_training_boxes(dataset, settings).boxes, None, None)
    config.merge_from_dict({settings.key: {'scales': scales, 'ratios': ratios}})
    return [f'The anchors that fit the training boxes have scales {scales} and ratios {ratios}.']


def collect_training_boxes(dataset: Any, settings: AnchorSettings) -> TrainingBoxes:
    """Collect the gt boxes of `dataset`, scaled to the resolution of `settings`."""
    rows = []
    for record in map(dataset.get_data_info, range(len(dataset))):
        width, height = settings.compute_resized_size(record['width'], record['height'])
        scale_factor = width / record['width'], height / record['height']
        rows += [
            (*instance['bbox'], *scale_factor, instance['bbox_label'])
            for instance in record['instances']
            if not instance['ignore_flag']
        ]
    if not rows:
        raise InputError('The training set has no boxes other than crowd regions; expected at least one.')
    bboxes, scale_factors, labels = torch.tensor(rows, dtype=torch.float32).split([4, 2, 1], dim=1)
    boxes = Boxes.from_xyxy_list([bboxes * scale_factors.repeat(1, 2)])
    return TrainingBoxes(boxes, labels.squeeze(1).long(), dataset.metainfo['classes'])


def compute_anchor_fit(generator: Any, boxes: Boxes) -> AnchorFit:
    """Compute the maximum IoU of each of the gt `boxes` with the anchors of `generator`."""
    base_anchors = Boxes.from_xyxy_list(generator.base_anchors)  # Here, `batch_idx` is the level.
    strides = torch.tensor([stride for stride, _ in generator.strides])[base_anchors.batch_idx]
    return AnchorFit(base_anchors.sizes, compute_max_ious(boxes, strides, base_anchors.sizes, base_anchors.centers))


def build_anchor_generator(settings: AnchorSettings, scales: Sequence[float], ratios: Sequence[float]) -> Any:
    """Build a generator with the levels of `settings`, and the given `scales` and `ratios`."""
    generator = settings.generator
    return SlidingWindowGenerator(
        generator.strides,
        ratios,
        scales,
        generator.base_sizes,
        centers=generator.centers,
        center_offset=generator.center_offset,
    )


def fit_scales_and_ratios(
    settings: AnchorSettings, boxes: Boxes, num_scales: int | None, num_ratios: int | None
) -> tuple[list[float], list[float]]:
    """Return the scales and the ratios that best fit the gt `boxes`. A count of None keeps that of `settings`."""

    def compute_ious(sampled_boxes: Boxes, scales: Tensor, ratios: Tensor) -> Tensor:
        return compute_anchor_fit(
            build_anchor_generator(settings, scales.tolist(), ratios.tolist()), sampled_boxes
        ).ious

    num_scales = num_scales or len(settings.generator.scales)
    num_ratios = num_ratios or len(settings.generator.ratios)
    scales, ratios = fit_anchors(boxes, compute_ious, num_scales, num_ratios)
    return _round_significant_digits(scales), _round_significant_digits(ratios)


def _round_significant_digits(values: Tensor) -> list[float]:
    return [float(f'{value:.3g}') for value in values.tolist()]
