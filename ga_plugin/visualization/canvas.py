"""Plot an image and boxes on matplotlib axes, in pixel coordinates."""

from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike, NDArray

MAX_THUMBNAIL_SIZE = 640  # pixels; no panel is larger, and matplotlib's own downsampling is slow


def create_thumbnail(bgr: NDArray[np.uint8]) -> NDArray[Any]:
    """Convert `bgr`, [H, W, 3], to RGB, and downscale its longer side to at most `MAX_THUMBNAIL_SIZE`."""
    scale = min(1, MAX_THUMBNAIL_SIZE / max(bgr.shape[:2]))
    size = [max(1, round(side * scale)) for side in bgr.shape[1::-1]]
    return cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)[..., ::-1]


def plot_image(axes: Axes, rgb: NDArray[Any] | None, width: float, height: float, alpha: float = 1) -> None:
    """Set the limits of `axes` to `width` x `height` pixels, and fill them with `rgb`, [H, W, 3], if it is given."""
    if rgb is not None:
        axes.imshow(rgb, extent=(0, width, height, 0), alpha=alpha, interpolation='nearest')
    axes.set(xlim=(0, width), ylim=(height, 0), aspect='equal', xticks=[], yticks=[])


def plot_boxes(
    axes: Axes, bboxes: ArrayLike, color: str, line_width: float = 1, alpha: float = 1, label: str = ''
) -> Line2D:
    """Plot the outlines of `bboxes`, [N, 4] as xyxy, and return a legend handle with `label`."""
    polygons = np.asarray(bboxes).reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    collection = PolyCollection(list(polygons), facecolors='none', edgecolors=color, linewidths=line_width, alpha=alpha)
    axes.add_collection(collection, autolim=False)
    return Line2D([], [], color=color, linewidth=max(line_width, 1), label=label)
