"""The result types of `Detector`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ga_plugin.datasets.io.images import load_pixels
from ga_plugin.datasets.io.intensity import IntensityRange
from ga_plugin.datasets.masks import CroppedMask
from ga_plugin.errors import InputError
from ga_plugin.visualization.detections import LabeledBox, draw_boxes

MAX_PRINTED_DETECTIONS = 10


@dataclass(frozen=True)
class Detection:
    """One detected object. `mask` is None unless the model predicts masks."""

    name: str
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels, after the EXIF orientation is applied
    category_id: int | str | None  # as in the training file
    label: int  # the index of `name` in `Detector.classes`
    mask: CroppedMask | None = field(default=None, compare=False)

    def to_coco_fields(self, image_shape: Sequence[int]) -> dict[str, Any]:
        """Return COCO's `score`, `bbox` and, for a mask, `segmentation`. `image_shape` is (height, width)."""
        x1, y1, x2, y2 = self.box
        fields = {'score': round(self.score, 5), 'bbox': [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]}
        return fields | ({'segmentation': self.mask.to_rle(image_shape)} if self.mask else {})

    def __repr__(self) -> str:
        return f'<{self.name} {self.score:.2f} at ({", ".join(f"{value:.0f}" for value in self.box)})>'


@dataclass(frozen=True)
class ImageLocation:
    """The file that an image comes from, and the position of a video's frame. An image in memory has neither."""

    file: str | None = None
    frame: int | None = None  # from 0
    time: float | None = None  # in seconds


@dataclass(frozen=True)
class DetectionOrigin:
    """The source image of a list of detections, and the settings for drawing them."""

    image: Any  # a file stays a path, so that a long list of results holds no pixels
    location: ImageLocation
    shape: tuple[int, int]  # height and width
    score_thr: float
    tile_size: int | None
    intensity_range: IntensityRange | None = None


class Detections(list[Detection]):
    """The N detections of the image that `origin` describes, by descending score."""

    def __init__(self, detections: Iterable[Detection], origin: DetectionOrigin):
        super().__init__(detections)
        self.origin = origin

    @overload
    def __getitem__(self, index: SupportsIndex) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | ArrayLike) -> 'Detections': ...
    def __getitem__(self, index: Any) -> Any:
        """Return one detection for an integer. For a slice, a boolean mask of [N] or indices, return `Detections`."""
        if isinstance(index, slice):
            return Detections(super().__getitem__(index), self.origin)
        selection = np.asarray(index)
        if not selection.ndim:
            return super().__getitem__(index)
        if selection.ndim > 1 or (selection.dtype == bool and len(selection) != len(self)):
            raise InputError(f'The index has shape {selection.shape}; expected ({len(self)},), one per detection.')
        indices = np.arange(len(self))[selection] if selection.size else ()
        return Detections(map(super().__getitem__, indices), self.origin)

    @property
    def file(self) -> str | None:
        """The path of the image or the video, or None for an image in memory."""
        return self.origin.location.file

    @property
    def frame(self) -> int | None:
        """The index of a video's frame, from 0."""
        return self.origin.location.frame

    @property
    def time(self) -> float | None:
        """The seconds from the start of a video."""
        return self.origin.location.time

    @property
    def boxes(self) -> NDArray[np.float32]:
        """[N, 4] as xyxy."""
        return np.array([detection.box for detection in self], np.float32).reshape(-1, 4)

    @property
    def scores(self) -> NDArray[np.float32]:
        """[N], from 0 to 1."""
        return np.array([detection.score for detection in self], np.float32)

    @property
    def labels(self) -> NDArray[np.int64]:
        """[N] indices into `Detector.classes`."""
        return np.array([detection.label for detection in self], np.int64)

    @property
    def names(self) -> list[str]:
        """The N class names."""
        return [detection.name for detection in self]

    @property
    def masks(self) -> NDArray[np.bool_]:
        """[N, height, width], or [0, height, width] if the model has no masks."""
        masks = [detection.mask.to_bitmask(self.origin.shape) for detection in self if detection.mask]
        return np.array(masks, bool).reshape(-1, *self.origin.shape)

    def above(self, score_thr: float | None = None) -> 'Detections':
        """Return the detections that score at least `score_thr`: by default that of the call, or else the model's."""
        score_thr = self.origin.score_thr if score_thr is None else score_thr
        return Detections((detection for detection in self if detection.score >= score_thr), self.origin)

    def to_dict(self) -> dict[str, Any]:
        """Return this image's record of predictions.json."""
        height, width = self.origin.shape
        location = {name: value for name, value in vars(self.origin.location).items() if value is not None}
        entries = [
            {'name': detection.name, 'category_id': detection.category_id} | detection.to_coco_fields((height, width))
            for detection in self
        ]
        return {**location, 'width': width, 'height': height, 'detections': entries}

    def to_json(self) -> str:
        """Return `to_dict` as one line of JSON."""
        return json.dumps(self.to_dict())

    def draw(self, score_thr: float | None = None) -> Image.Image:
        """Return the image with the detections of `above(score_thr)` drawn on it."""
        boxes = [
            LabeledBox(detection.box, detection.label, detection.name, detection.score, detection.mask)
            for detection in self.above(score_thr)
        ]
        pixels = load_pixels(self.origin.image, self.origin.intensity_range)
        return draw_boxes(pixels, boxes, self.origin.tile_size)

    def __repr__(self) -> str:
        height, width = self.origin.shape
        confident_detections = self.above()
        count = len(confident_detections)
        lines = [f'{len(self)} detections on {width}x{height} pixels, {count} from score {self.origin.score_thr:.2f}']
        lines += map(repr, confident_detections[:MAX_PRINTED_DETECTIONS])
        if count > MAX_PRINTED_DETECTIONS:
            lines.append(f'and {count - MAX_PRINTED_DETECTIONS} more')
        return '\n  '.join(lines)
