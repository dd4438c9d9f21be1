"""The images of report.html: the samples with the most errors, and crops of unlabeled detections."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ga_plugin.datasets.io.images import read_image
from ga_plugin.datasets.io.intensity import IntensityRange
from ga_plugin.errors import InputError
from ga_plugin.evaluation.image_matching import ImageAnalysis
from ga_plugin.evaluation.miss_reasons import MissReason
from ga_plugin.visualization.canvas import create_thumbnail

MAX_ERROR_IMAGES = 6
MAX_UNLABELED_CROPS = 12
CROP_SCALE = 3  # the side of a crop, relative to the longer side of its detection
MIN_CROP_SIZE = 32  # pixels


class OverlayBox(NamedTuple):
    """A box that the report draws as an SVG rectangle."""

    xyxy: list[float]  # in pixels of the original image
    css_class: str
    tooltip: str


@dataclass(frozen=True)
class ImageFigure:
    """A region of an image, with the boxes that overlap it."""

    caption: str
    region: tuple[int, int, int, int]  # x, y, width, height
    jpeg_base64: str
    overlays: list[OverlayBox]


def build_error_figures(
    image_analyses: Sequence[ImageAnalysis], class_names: Sequence[str], intensity_range: IntensityRange | None
) -> list[ImageFigure]:
    """Return a figure for each of the `MAX_ERROR_IMAGES` images of `image_analyses` with the most errors."""
    figures = []
    for image_analysis in sorted(image_analyses, key=lambda image_analysis: -image_analysis.error_count)[
        :MAX_ERROR_IMAGES
    ]:
        pixels = _try_read_image(image_analysis.result.path, intensity_range) if image_analysis.error_count else None
        if pixels is None:
            continue
        missed_count = np.count_nonzero(image_analysis.miss_reasons)
        fp_count = np.count_nonzero(~image_analysis.is_tp)
        caption = f'{image_analysis.result.path.name}: missed {missed_count}, false positives {fp_count}'
        overlays = _build_gt_overlays(image_analysis, class_names)
        for detection, is_tp in zip(image_analysis.detection_rows.tolist(), image_analysis.is_tp, strict=True):
            overlays.append(_build_detection_overlay(detection, 'tp' if is_tp else 'fp', class_names))
        figures.append(_build_figure(caption, pixels, (0, 0, pixels.shape[1], pixels.shape[0]), overlays))
    return figures


def build_unlabeled_figures(
    image_analyses: Sequence[ImageAnalysis], class_names: Sequence[str], intensity_range: IntensityRange | None
) -> list[ImageFigure]:
    """Return crops of the highest-scoring detections of `image_analyses` that overlap no gt bbox, best first."""
    candidates = [
        (image_analysis, detection)
        for image_analysis in image_analyses
        for detection in image_analysis.detection_rows[image_analysis.is_unlabeled]
    ]
    candidates = sorted(candidates, key=lambda candidate: -candidate[1][4])[:MAX_UNLABELED_CROPS]
    figures_by_rank = {}
    for path in dict.fromkeys(image_analysis.result.path for image_analysis, _ in candidates):  # decode each image once
        pixels = _try_read_image(path, intensity_range)
        if pixels is None:
            continue
        image_size = np.array(pixels.shape[1::-1])
        for rank, (image_analysis, detection) in enumerate(candidates):
            if image_analysis.result.path != path:
                continue
            top_left, bottom_right = detection[:2], detection[2:4]
            crop_size = np.minimum(image_size, max(MIN_CROP_SIZE, round(CROP_SCALE * max(bottom_right - top_left))))
            x, y = np.clip((top_left + bottom_right - crop_size) / 2, 0, image_size - crop_size).astype(int).tolist()
            width, height = crop_size.tolist()
            overlay = _build_detection_overlay(detection.tolist(), 'fp', class_names)
            overlays = [*_build_gt_overlays(image_analysis, class_names), overlay]
            caption = f'{overlay.tooltip} in {path.name}'
            figures_by_rank[rank] = _build_figure(caption, pixels, (x, y, width, height), overlays)
    return [figures_by_rank[rank] for rank in sorted(figures_by_rank)]


def _try_read_image(path: Path, intensity_range: IntensityRange | None) -> NDArray[np.uint8] | None:
    """Return None for an image that only a config's custom loader can decode, so that the report is still written."""
    with suppress(InputError):
        return read_image(path, intensity_range)
    return None


def _build_gt_overlays(image_analysis: ImageAnalysis, class_names: Sequence[str]) -> list[OverlayBox]:
    overlays = []
    for (*xyxy, _, label), miss_reason in zip(
        image_analysis.gt_rows.tolist(), image_analysis.miss_reasons, strict=True
    ):
        class_name = class_names[int(label)]
        if miss_reason:
            reason_name = MissReason(miss_reason).name.lower().replace('_', ' ')
            overlays.append(OverlayBox(xyxy, 'missed', f'{class_name}: {reason_name}'))
        else:
            overlays.append(OverlayBox(xyxy, 'matched', class_name))
    return overlays


def _build_detection_overlay(detection: list[float], css_class: str, class_names: Sequence[str]) -> OverlayBox:
    *xyxy, score, label = detection
    return OverlayBox(xyxy, css_class, f'{class_names[int(label)]} {score:.2f}')


def _build_figure(
    caption: str, pixels: NDArray[np.uint8], region: tuple[int, int, int, int], overlays: list[OverlayBox]
) -> ImageFigure:
    x, y, width, height = region
    thumbnail = create_thumbnail(pixels[y : y + height, x : x + width])[..., ::-1]
    _, jpeg = cv2.imencode('.jpg', thumbnail, [cv2.IMWRITE_JPEG_QUALITY, 80])
    visible_overlays = []
    for overlay in overlays:
        x1, y1, x2, y2 = overlay.xyxy
        if x < x2 and y < y2 and x1 < x + width and y1 < y + height:
            visible_overlays.append(overlay)
    return ImageFigure(caption, region, base64.b64encode(jpeg.tobytes()).decode(), visible_overlays)
