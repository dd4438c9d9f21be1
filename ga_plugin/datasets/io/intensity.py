"""The mapping from 16-bit pixel values to the 8-bit values that a model takes."""

import math
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ga_plugin.errors import InputError

# (low, high): the 16-bit values that map to 0 and 255. The mapping is linear between them and clips outside.
IntensityRange = tuple[int, int]

MAX_UINT16 = 65535
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
MEDIAN_KERNEL_SIZE = 5  # removes defective pixels, columns and 3x3 clusters, but no object of a detectable size
OUTLIER_FRACTION = 0.05  # of the images, at each end of the range
MIN_SENSOR_COVERAGE = 0.5  # stretching data that covers this much of its bit depth would gain at most one bit
MARGIN = 0.125  # of the fitted span, added at each end for images outside the training set


def parse_intensity_range(value: Any) -> IntensityRange | None:
    """Validate the `intensity_range` of a config or a checkpoint. None stands for a model without one."""
    match value:
        case None:
            return None
        case [int(low), int(high)] if 0 <= low < high <= MAX_UINT16:
            return low, high
    raise InputError(f'intensity_range is {value!r}; expected two integers with 0 <= low < high <= {MAX_UINT16}.')


def convert_to_uint8(pixels: NDArray[Any], intensity_range: IntensityRange | None) -> NDArray[np.uint8]:
    """Map uint16 `pixels` of any shape to uint8, and return uint8 `pixels` unchanged.

    Without `intensity_range`, the image is scaled by the smallest sensor bit depth that holds its maximum. Stored
    models that have no range were trained with that rule.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if intensity_range is None:
        shift = _get_sensor_bit_depth(int(pixels.max())) - 8
        return (pixels >> shift).astype(np.uint8)
    low, high = intensity_range
    levels = (np.arange(MAX_UINT16 + 1) - low) * 255 / (high - low)
    lookup_table = levels.round().clip(0, 255).astype(np.uint8)
    return lookup_table[pixels]


def fit_intensity_range(images: Iterable[NDArray[np.uint16]]) -> IntensityRange | None:
    """Fit one range to uint16 `images` of shape [H, W] or [H, W, 3]. Return None if there are no images.

    The range comes from each image's extrema, since a percentile of all pixels would clip small objects.
    """
    extrema = [_compute_extrema(image) for image in images]
    if not extrema:
        return None
    valid_extrema = [pair for pair in extrema if pair is not None]
    if not valid_extrema:
        return 0, MAX_UINT16
    low, high = _merge_extrema(valid_extrema)
    span = high - low
    sensor_max = 2 ** _get_sensor_bit_depth(high) - 1
    if span == 0 or span >= MIN_SENSOR_COVERAGE * sensor_max:
        return 0, sensor_max
    margin = math.ceil(MARGIN * span)
    return max(0, low - margin), min(MAX_UINT16, high + margin)


def _compute_extrema(image: NDArray[np.uint16]) -> tuple[int, int] | None:
    """Return the minimum and maximum without defective pixels, or None if the image has only fill values."""
    filtered = cv2.medianBlur(image, MEDIAN_KERNEL_SIZE)
    valid_mask = (filtered > 0) & (filtered < MAX_UINT16)  # both limits are common fill values for missing data
    if not valid_mask.any():
        return None
    return int(filtered.min(where=valid_mask, initial=MAX_UINT16)), int(filtered.max(where=valid_mask, initial=0))


def _merge_extrema(extrema: list[tuple[int, int]]) -> tuple[int, int]:
    """Return the overall minimum and maximum, without those that lie more than one span outside the trimmed range."""
    minima, maxima = np.sort(extrema, axis=0).T
    image_count = len(extrema)
    trim_count = min(math.ceil(OUTLIER_FRACTION * image_count), (image_count - 1) // 4)
    trimmed_low = minima[trim_count]
    trimmed_high = maxima[-1 - trim_count]
    span = trimmed_high - trimmed_low
    return int(minima[minima >= trimmed_low - span].min()), int(maxima[maxima <= trimmed_high + span].max())


def _get_sensor_bit_depth(value: int) -> int:
    return next(bit_depth for bit_depth in SENSOR_BIT_DEPTHS if value < 2**bit_depth)
