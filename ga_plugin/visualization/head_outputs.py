"""The intermediate outputs of a guided head for one image, in the coordinates of the original image."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from torch import Tensor

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.grid import PyramidGrid
from ga_plugin.datasets.formats.coco import read_coco
from ga_plugin.errors import InputError
from ga_plugin.models.dense_heads.guided_rpn_head import GuidedAnchorHead
from ga_plugin.models.detectors.submodules import get_dense_head

OUTSIDE, IGNORE, CENTER = range(3)  # the values of `region_labels`


@dataclass(frozen=True)
class LevelMaps:
    """The [H, W] maps of one pyramid level. The map of a disabled branch is None."""

    stride: int
    extent: tuple[float, float, float, float]  # left, right, bottom, top
    loc_mask: Tensor
    loc_scores: Tensor | None
    log_ratios: Tensor | None  # log2 of the anchor's height / width
    region_labels: Tensor | None  # the location targets; None without gt bboxes


@dataclass(frozen=True)
class HeadOutputs:
    """The maps, anchors and proposals of one image, and the feature adaption of one selected cell. Boxes are xyxy."""

    levels: list[LevelMaps]
    anchors: Tensor  # [K, 4], by descending location score
    proposals: Tensor  # [N, 4], by descending score
    cell_anchors: Tensor  # [A, 4]
    cell_stride: int
    adapted_points: Tensor  # [9 * groups, 2]: the sampling points of the cell
    regular_points: Tensor  # its sampling points with zero offsets


@torch.no_grad()
def predict_proposals(model: Any, inputs: dict[str, Any]) -> Tensor:
    """Return the proposals of `model`, [N, 4]. `inputs` is the test pipeline's output for one image."""
    feats, data_samples = _extract_features(model, inputs)
    return get_dense_head(model).predict(feats, data_samples, rescale=True)[0].bboxes


@torch.no_grad()
def compute_head_outputs(
    model: Any, inputs: dict[str, Any], gt_bboxes: Tensor | None, point: Sequence[float] | None
) -> HeadOutputs:
    """Run the guided head of `model` on one image.

    Args:
        inputs: The test pipeline's output for the image.
        gt_bboxes: [G, 4] as xyxy, from which `region_labels` is computed.
        point: An (x, y) pixel. The selected cell is the highest-scoring cell of the location mask within one stride of
            it, or else the nearest. If it is None, the highest-scoring cell of the image is selected.
    """
    head = get_dense_head(model)
    if not isinstance(head, GuidedAnchorHead):
        raise InputError(
            f"The head of MODEL is a {type(head).__name__}; expected a 'ga_plugin.GuidedAnchorHead'. "
            'Pass a plain model with --plain.'
        )
    feats, data_samples = _extract_features(model, inputs)
    scale_factor = torch.tensor(data_samples[0].scale_factor, dtype=torch.float32)
    bbox_scale = scale_factor.repeat(2)
    dense_outputs = head.forward_dense(feats, [data_samples[0].img_shape])
    grid = dense_outputs.grid
    flat_inds = dense_outputs.loc_mask.nonzero()[:, 0]
    if not len(flat_inds):
        raise InputError('The location mask of this image has 0 cells. Increase model.rpn_head.min_kept.')

    loc_scores = log_ratios = region_labels = None
    if dense_outputs.loc_logits is not None:
        loc_scores = dense_outputs.loc_logits.sigmoid()
        flat_inds = flat_inds[loc_scores[flat_inds].argsort(descending=True)]
    if dense_outputs.shape_preds is not None:
        sizes = head.generate_anchors(dense_outputs, torch.arange(grid.total_cells)).sizes
        log_ratios = (sizes[:, 1] / sizes[:, 0]).log2()
    if gt_bboxes is not None:
        targets = head.get_loc_targets(grid, Boxes.from_xyxy_list([gt_bboxes * bbox_scale]))
        region_labels = torch.where(targets.center_mask, CENTER, torch.where(targets.outside_mask, OUTSIDE, IGNORE))

    selected_inds = flat_inds[:1]
    if point:
        cells = grid.get_cells(flat_inds)
        distances = (cells.centers - torch.tensor(point) * scale_factor).norm(dim=1)
        selected_inds = flat_inds[(distances - grid.strides[cells.level]).clamp(min=0).argmin()][None]
    cell = grid.get_cells(selected_inds)
    stride = int(grid.strides[cell.level])

    def compute_sampling_points(shape_pred: Tensor | None) -> Tensor:
        return torch.cat(head.feature_adaption.compute_sampling_points(cell, shape_pred)).T * stride / scale_factor

    return HeadOutputs(
        levels=_split_levels(grid, scale_factor, [dense_outputs.loc_mask, loc_scores, log_ratios, region_labels]),
        anchors=head.generate_anchors(dense_outputs, flat_inds).to_xyxy() / bbox_scale,
        proposals=head.predict(feats, data_samples, rescale=True)[0].bboxes,
        cell_anchors=head.generate_anchors(dense_outputs, selected_inds).to_xyxy() / bbox_scale,
        cell_stride=stride,
        adapted_points=compute_sampling_points(
            None if dense_outputs.shape_preds is None else dense_outputs.shape_preds[selected_inds]
        ),
        regular_points=compute_sampling_points(None),
    )


def load_gt_bboxes(image_path: Path, annotation_path: Path) -> Tensor:
    """Return the gt bboxes of `image_path` in the COCO file `annotation_path`, as [G, 4] in xyxy.

    Ignored and empty boxes are omitted, as in training. The record with the longest common path suffix is used.
    """
    reversed_components = [component.casefold() for component in image_path.absolute().parts[::-1]]

    def count_common_components(file_name: str) -> int:
        pairs = zip(reversed_components, file_name.casefold().split('/')[::-1], strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    records = read_coco(annotation_path).images
    suffix_lengths = [count_common_components(record.file_name) for record in records]
    match_count = suffix_lengths.count(max(suffix_lengths)) if any(suffix_lengths) else 0
    if match_count != 1:
        raise InputError(f"'{annotation_path}' lists {match_count} images named '{image_path.name}'; expected 1.")
    record = records[suffix_lengths.index(max(suffix_lengths))]
    bboxes = [annotation.bbox for annotation in record.annotations if not annotation.is_ignored]
    return torch.tensor([(x, y, x + w, y + h) for x, y, w, h in bboxes if w * h > 0]).view(-1, 4)


def _extract_features(model: Any, inputs: dict[str, Any]) -> tuple[Sequence[Tensor], Any]:
    batch = model.data_preprocessor(pseudo_collate([inputs]))
    return model.extract_feat(batch['inputs']), batch['data_samples']


def _split_levels(grid: PyramidGrid, scale_factor: Tensor, flat_maps: list[Tensor | None]) -> list[LevelMaps]:
    """Split `flat_maps`, each [C] and in the field order of `LevelMaps`, by pyramid level."""
    levels = []
    start = 0
    for stride, (width, height) in zip(grid.strides.tolist(), grid.level_sizes.tolist(), strict=True):
        end = start + width * height
        maps: list[Any] = [None if values is None else values[start:end].view(height, width) for values in flat_maps]
        step_x, step_y = (stride / scale_factor).tolist()
        extent = (-step_x / 2, (width - 0.5) * step_x, (height - 0.5) * step_y, -step_y / 2)
        levels.append(LevelMaps(stride, extent, *maps))
        start = end
    return levels
