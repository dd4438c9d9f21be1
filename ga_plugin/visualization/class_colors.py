"""A distinct color for each class. Each has enough contrast with black text."""

import functools

import cv2
import numpy as np
from PIL import ImageColor

from ga_plugin.visualization.style import GREEN, ORANGE, PINK, SKY_BLUE, VERMILION, YELLOW

FIRST_COLORS = (SKY_BLUE, ORANGE, GREEN, YELLOW, PINK, VERMILION)  # colorblind-safe
PALETTE_SIZE = 256  # Further colors would not look different, so the palette repeats.
CHANNEL_VALUES = range(0, 256, 17)
MIN_LIGHTNESS = 50  # in CIELAB; black text on it has WCAG's contrast ratio of 4.5


def get_class_color(label: int) -> tuple[int, ...]:
    """Return the (red, green, blue) of the class with index `label`."""
    return _build_palette()[label % PALETTE_SIZE]


@functools.cache
def _build_palette() -> list[tuple[int, ...]]:
    """After `FIRST_COLORS`, each color is the one farthest in CIELAB from all before it, as in Glasbey's palette."""
    grid = np.stack(np.meshgrid(*[CHANNEL_VALUES] * 3), axis=-1).reshape(-1, 3)
    rgb = np.concatenate([[ImageColor.getrgb(color) for color in FIRST_COLORS], grid])
    lab = cv2.cvtColor((rgb / 255).astype(np.float32)[None], cv2.COLOR_RGB2Lab)[0]
    distances = np.where(lab[:, 0] >= MIN_LIGHTNESS, np.inf, 0)
    palette = []
    for label in range(PALETTE_SIZE):
        index = label if label < len(FIRST_COLORS) else distances.argmax()
        palette.append(tuple(rgb[index].tolist()))
        distances = np.minimum(distances, np.linalg.norm(lab - lab[index], axis=1))
    return palette
