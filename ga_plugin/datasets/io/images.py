"""Load images as 8-bit BGR pixels. Training, prediction and visualization all use these functions."""

import os
import random
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ga_plugin.datasets.io.image_decoders import (
    Raster,
    decode_16bit_file,
    decode_file,
    decode_pil_image,
    decode_preview,
    read_header,
)
from ga_plugin.datasets.io.intensity import IntensityRange, convert_to_uint8, fit_intensity_range
from ga_plugin.errors import InputError

# For each EXIF orientation: whether to swap the axes, and then the step of the rows and of the columns.
ORIENTATION_TRANSFORMS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
MIN_LIGHT_LEVEL = 192  # content with no darker channel has too little contrast on a white background
MAX_FIT_IMAGES = 200  # bounds the time of the fit on a large dataset
JPEG_SUFFIXES = ('.jpg', '.jpeg')  # these have 8 bits, so the fit does not open them


@dataclass(frozen=True)
class ImageSize:
    """The size of an image after its orientation is applied."""

    width: int
    height: int
    is_transposed: bool  # the file stores it with swapped axes


def inspect_image(path: str | Path) -> ImageSize:
    """Return the size of the image at `path`. Raise `InputError` if it is unreadable, truncated or too large."""
    width, height, orientation = read_header(path)
    swaps_axes, _, _ = _get_orientation_transform(orientation)
    return ImageSize(height, width, is_transposed=True) if swaps_axes else ImageSize(width, height, is_transposed=False)


def read_image(path: str | Path, intensity_range: IntensityRange | None = None) -> NDArray[np.uint8]:
    """Return the upright [H, W, 3] BGR pixels of the file at `path`. `intensity_range` applies to 16-bit files."""
    return _render_raster(decode_file(path), intensity_range)


def read_thumbnail(path: str | Path, side: int) -> NDArray[Any]:
    """Return the image at `path` as [side, side] uint8 grayscale. A 16-bit image gets its own intensity range."""
    raster = decode_preview(path, side)
    # Scaled by its maximum, a low-contrast image with one hot pixel would be uniform except for that pixel.
    intensity_range = fit_intensity_range([raster.color]) if raster.color.dtype == np.uint16 else None
    pixels = cv2.cvtColor(_render_raster(raster, intensity_range), cv2.COLOR_BGR2GRAY)
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def load_pixels(image: Any, intensity_range: IntensityRange | None = None) -> NDArray[np.uint8]:
    """Like `read_image`, for an `image` that is a path, a PIL image, or a [H, W, 3] BGR array of uint8 or uint16."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), intensity_range)
    if isinstance(image, Image.Image) and image.width and image.height:
        return _render_raster(decode_pil_image(image), intensity_range)
    is_array = isinstance(image, np.ndarray) and image.size > 0
    if not is_array or image.shape[2:] != (3,) or image.dtype not in (np.uint8, np.uint16):
        raise InputError(
            'An image must be a file, a PIL image, or a uint16 or uint8 array of [height, width, 3] in BGR order.'
        )
    return convert_to_uint8(image, intensity_range)


def fit_range_to_files(paths: Iterable[str | Path]) -> IntensityRange | None:
    """Fit the intensity range to a fixed sample of the 16-bit images among `paths`. Return None if there are none."""
    candidates = [path for path in dict.fromkeys(paths) if not str(path).lower().endswith(JPEG_SUFFIXES)]
    random.Random(0).shuffle(candidates)
    rasters = filter(None, map(decode_16bit_file, candidates))
    return fit_intensity_range(raster.color for raster in islice(rasters, MAX_FIT_IMAGES))


def _render_raster(raster: Raster, intensity_range: IntensityRange | None) -> NDArray[np.uint8]:
    pixels: NDArray[Any] = convert_to_uint8(raster.color, intensity_range)
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    if raster.alpha is not None:
        pixels = _composite_alpha(pixels, raster.alpha)
    swaps_axes, row_step, column_step = _get_orientation_transform(raster.orientation)
    if swaps_axes:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def _composite_alpha(pixels: NDArray[np.uint8], alpha: NDArray[Any]) -> NDArray[Any]:
    """Composite [H, W, 3] `pixels` over white, or over black if all their visible content is nearly white."""
    max_alpha = alpha.max()
    if alpha.min() == max_alpha:  # a constant alpha channel describes no shape, and some writers fill it with 0
        return pixels
    visible_mask = (alpha > max_alpha // 2)[..., None]
    is_light = pixels.min(where=visible_mask, initial=255) >= MIN_LIGHT_LEVEL
    background = np.full(pixels.shape, 0 if is_light else 255, np.uint8)
    weights = alpha.astype(np.float32) / np.iinfo(alpha.dtype).max
    return cv2.blendLinear(pixels, background, weights, 1 - weights)


def _get_orientation_transform(orientation: int) -> tuple[bool, int, int]:
    return ORIENTATION_TRANSFORMS.get(orientation, ORIENTATION_TRANSFORMS[1])
