"""Draw SiamRPN's anchors, a config's sliding-window anchors, or a trained model's guided anchors.

The parameters are named after the flags of `draw-anchors`: `out` is the figure's path, `image` the background image,
and `save` a .npy file for the anchors, as [N, 4] in cxcywh.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torchvision.ops import box_convert

from ga_plugin.apis.detector import Detector
from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.config.anchors import AnchorSettings
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import load_config_with_options
from ga_plugin.config.validation import check_anchor_scales
from ga_plugin.datasets.io.images import read_image
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.errors import InputError
from ga_plugin.models.task_modules.anchor_generator import AnchorGenerator
from ga_plugin.utils.files import write_array
from ga_plugin.utils.output_paths import OutputType, check_output_paths
from ga_plugin.visualization.guided_anchors import plot_guided_anchors
from ga_plugin.visualization.head_outputs import compute_head_outputs, load_gt_bboxes, predict_proposals
from ga_plugin.visualization.siamrpn_anchors import plot_siamrpn_anchors
from ga_plugin.visualization.sliding_anchors import plot_sliding_anchors
from ga_plugin.visualization.style import check_figure_suffix


def draw_siamrpn_anchors(
    stride: int,
    ratios: Sequence[float],
    scales: Sequence[float],
    out: Path,
    save: Path | None,
    image: Path | None,
    score_size: int,
    input_size: int,
    anchor: int = 0,
    cell: Sequence[int] | None = None,
) -> None:
    """Draw SiamRPN's anchors, and highlight those of `cell`, a (column, row), or else the one at index `anchor`."""
    _check_outputs(out, save, image)
    generator = AnchorGenerator([stride], ratios, scales)
    plot_siamrpn_anchors(generator, score_size, input_size, out, image, anchor, cell)
    if save:
        write_array(save, generator.siamrpn_anchors(score_size).numpy())


def draw_sliding_anchors(config_name: str, options: Options, out: Path, save: Path | None, image: Path | None) -> None:
    """Draw the sliding-window anchors of the config `config_name`, with the overrides in `options`."""
    _check_outputs(out, save, image)
    config, _ = load_config_with_options(config_name, options, AnnotationReader())
    check_anchor_scales(config)
    anchors = plot_sliding_anchors(AnchorSettings.from_config(config), out, image, get_intensity_range(config))
    if save:
        write_array(save, box_convert(anchors, 'xyxy', 'cxcywh').numpy())


def draw_guided_anchors(
    detector: Detector,
    image: Path,
    out: Path,
    plain: Detector | None = None,
    annotations: Path | None = None,
    at: Sequence[float] | None = None,
    top: int = 30,
) -> None:
    """Draw the maps, anchors and proposals that the guided head of `detector` computes for `image`.

    Args:
        plain: A second model, whose proposals are added.
        annotations: A COCO file that lists `image`, which adds the gt bboxes and the location targets.
        at: The (x, y) pixel whose anchor is shown with its sampling points.
        top: The number of boxes in each panel.
    """
    if detector.is_onnx or (plain and plain.is_onnx):
        raise InputError('An exported model outputs only detections. Draw its run directory or checkpoint.')
    _check_outputs(out, None, image)
    bgr = read_image(image, detector.intensity_range)
    height, width = bgr.shape[:2]
    if top < 1:
        raise InputError(f'--top is {top}; expected 1 or more.')
    if at and not (0 <= at[0] <= width and 0 <= at[1] <= height):
        raise InputError(f'--at is {at[0]:g} {at[1]:g}; expected a pixel of the {width}x{height} image.')
    gt_bboxes = None
    if annotations:
        gt_bboxes = load_gt_bboxes(image, annotations).clamp(torch.zeros(4), torch.tensor([width, height] * 2))
    outputs = compute_head_outputs(detector.model, detector.prepare(bgr), gt_bboxes, at)
    plain_proposals = predict_proposals(plain.model, plain.prepare(image)) if plain else None
    plot_guided_anchors(outputs, bgr, out, top, gt_bboxes, plain_proposals)


def _check_outputs(figure_path: Path, array_path: Path | None, image_path: Path | None) -> None:
    check_figure_suffix(figure_path)
    check_output_paths([(figure_path, OutputType.IMAGE), (array_path, OutputType.ANCHORS)], [image_path])
