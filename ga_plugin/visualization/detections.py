"""Draw labeled boxes on a full-resolution image, save it, and assign the output paths."""

import functools
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from ga_plugin.datasets.masks import CroppedMask
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.output_paths import IMAGE_MARKER
from ga_plugin.visualization.class_colors import get_class_color
from ga_plugin.visualization.fonts import select_font

MASK_OPACITY = 110  # of 255


@dataclass(frozen=True)
class LabeledBox:
    """A detection or a gt bbox to draw."""

    xyxy: Sequence[float]
    label: int  # selects the color
    name: str
    score: float | None = None
    mask: CroppedMask | None = None


def draw_boxes(bgr: NDArray[np.uint8], boxes: Sequence[LabeledBox], reference_size: int | None = None) -> Image.Image:
    """Return an RGB copy of `bgr`, [H, W, 3], with `boxes` drawn on it and the first box on top.

    The line width and the font size scale with `reference_size`, which defaults to the image's longer side.
    """
    image = Image.frombytes('RGB', bgr.shape[1::-1], np.ascontiguousarray(bgr).data, 'raw', 'BGR')
    canvas = ImageDraw.Draw(image)
    reference_size = reference_size or max(image.size)
    for box in reversed(boxes):
        color = get_class_color(box.label)
        font_path, name = select_font(box.name)
        font = _load_font(font_path, max(10, reference_size // 60))
        if box.mask and box.mask.pixels.size:
            image.paste(color, (box.mask.x, box.mask.y), Image.fromarray(box.mask.pixels * np.uint8(MASK_OPACITY)))
        canvas.rectangle(tuple(box.xyxy), outline=color, width=max(2, round(reference_size / 350)))
        text = name if box.score is None else f'{name} {box.score:.2f}'
        *_, text_width, text_height = canvas.textbbox((0, 0), text, font)
        x = max(0, min(box.xyxy[0], image.width - text_width - 2))
        y = max(0, box.xyxy[1] - text_height)
        canvas.rectangle((x, y, x + text_width + 2, y + text_height), fill=color)
        canvas.text((x + 1, y), text, 'black', font)
    return image


@functools.lru_cache(maxsize=16)
def _load_font(font_path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_path, size)


def save_image(image: Image.Image, path: Path) -> None:
    """Save `image` as PNG if `path` has that suffix, or else as JPEG, and tag it as written by ga-plugin."""
    buffer = io.BytesIO()
    if path.suffix.lower() == '.png':
        png_info = PngInfo()
        png_info.add_text('Software', IMAGE_MARKER)
        image.save(buffer, 'PNG', compress_level=1, pnginfo=png_info)
    else:
        image.save(buffer, 'JPEG', quality=90, comment=IMAGE_MARKER)
    write_atomic(path, buffer.getvalue(), durable=False)


def assign_output_paths(relative_paths: Mapping[Path, Path], output_directory: Path) -> dict[Path, Path]:
    """Map each input path of `relative_paths` to its relative path under `output_directory`.

    The outputs are unique, also on a case-insensitive file system.
    """
    output_paths = {}
    used_paths = set()
    for input_path, relative_path in relative_paths.items():
        suffix = relative_path.suffix if relative_path.suffix.lower() in ('.jpg', '.jpeg', '.png', '.mp4') else '.png'
        output_path = output_directory / relative_path.with_suffix(suffix)
        copy_number = 1
        while str(output_path).casefold() in used_paths:
            copy_number += 1
            output_path = output_directory / relative_path.with_name(f'{relative_path.stem}-{copy_number}{suffix}')
        used_paths.add(str(output_path).casefold())
        output_paths[input_path] = output_path
    return output_paths
