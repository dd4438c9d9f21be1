"""Instance masks as polygons, run-length encodings (RLE) and cropped bitmasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from ga_plugin.datasets.records import Box, compute_bounding_box


@dataclass(frozen=True)
class CroppedMask:
    """A bitmask cropped to its object, so that its memory does not grow with the image size.

    Args:
        x: The image column of `pixels[0, 0]`.
        y: The image row of `pixels[0, 0]`.
        pixels: The [h, w] crop.
    """

    x: int
    y: int
    pixels: NDArray[np.bool_]

    @classmethod
    def from_bitmask(cls, mask: NDArray[Any]) -> 'CroppedMask':
        """Crop the [H, W] bitmask `mask` to its nonzero pixels."""
        x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
        return cls(x, y, mask[y : y + height, x : x + width].astype(bool))

    @classmethod
    def union(cls, masks: Sequence['CroppedMask']) -> 'CroppedMask':
        """Return the union of one or more `masks` of the same image."""
        masks = [mask for mask in masks if mask.pixels.size] or masks[:1]
        x = min(mask.x for mask in masks)
        y = min(mask.y for mask in masks)
        shifted_masks = [cls(mask.x - x, mask.y - y, mask.pixels) for mask in masks]
        shape = np.max([np.add(mask.pixels.shape, (mask.y, mask.x)) for mask in shifted_masks], axis=0)
        return cls(x, y, np.any([mask.to_bitmask(shape) for mask in shifted_masks], axis=0))

    def scale_and_translate(self, scale_factor: Sequence[float], x: int, y: int) -> 'CroppedMask':
        """Scale by `scale_factor`, (horizontal, vertical), and then translate by `x` and `y` pixels."""
        size = [math.floor(side * factor) for side, factor in zip(self.pixels.shape[::-1], scale_factor, strict=True)]
        pixels = cv2.resize(self.pixels.astype(np.float32), size) >= 0.5 if all(size) else self.pixels
        return CroppedMask(math.floor(self.x * scale_factor[0]) + x, math.floor(self.y * scale_factor[1]) + y, pixels)

    def to_bitmask(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        """Return the [H, W] bitmask on an image of `shape`, (H, W)."""
        mask = np.zeros(shape, bool)
        height, width = self.pixels.shape
        mask[self.y : self.y + height, self.x : self.x + width] = self.pixels
        return mask

    def to_rle(self, shape: Sequence[int]) -> dict[str, Any]:
        """Return COCO's compressed RLE, which is column-major, on an image of `shape`, (H, W)."""
        height, width = map(int, shape)
        columns, rows = np.diff(self.pixels.T, axis=1, prepend=False, append=False).nonzero()
        flat_inds, counts = np.unique((columns + self.x) * height + rows + self.y, return_counts=True)
        # An index occurs twice where a run continues in the next column.
        run_starts = flat_inds[(counts == 1) & (flat_inds < height * width)]
        run_lengths = np.diff([0, *run_starts, height * width]).tolist()
        compressed = compress_rle({'size': [height, width], 'counts': run_lengths})
        return {'size': [height, width], 'counts': compressed['counts'].decode()}


def parse_segmentation(segmentation: Any) -> list[list[float]] | dict[str, Any] | None:
    """Return the RLE in `segmentation`, or its polygons with at least three points. None if there is neither."""
    if isinstance(segmentation, dict):
        return segmentation if segmentation.get('counts') and segmentation.get('size') else None
    if not isinstance(segmentation, list) or not segmentation:
        return None
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]  # VIA omits the outer list
    try:
        return [[*map(float, polygon)] for polygon in polygons if len(polygon) >= 6 and len(polygon) % 2 == 0] or None
    except (TypeError, ValueError):
        return None


def compress_rle(runs: Any) -> Any:
    """Return the RLE `runs`, compressed or not, in the compressed form that pycocotools requires."""
    return rle.frPyObjects(runs, *runs['size']) if isinstance(runs['counts'], list) else runs


def compute_mask_box(segmentation: Any) -> Box | None:
    """Return the xywh box of a COCO `segmentation`, or None if it has no valid mask."""
    mask: Any = parse_segmentation(segmentation)
    if isinstance(mask, dict):
        x, y, width, height = rle.toBbox(compress_rle(mask))
        return float(x), float(y), float(width), float(height)
    return compute_bounding_box([value for polygon in mask for value in polygon]) if mask else None


def denormalize_polygons(polygons: Any, width: int, height: int) -> list[list[float]]:
    """Convert normalized `polygons`, each [x, y, x, y, ...], to pixels of a `width` x `height` image."""
    return [[value * (height if index % 2 else width) for index, value in enumerate(polygon)] for polygon in polygons]
