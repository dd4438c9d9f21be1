"""A synthetic dataset of shapes, so that the demo needs no download."""

import json
import random
from pathlib import Path
from typing import Any

from mmengine.dist import barrier, is_main_process
from PIL import Image, ImageDraw

from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.registry import DATASETS
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.setting_types import NonNegativeInt, PositiveInt

CLASSES = ('rectangle', 'ellipse', 'triangle')
IMAGE_SIZE = 192
MAX_SHAPES = 6


@DATASETS.register_module()
class ShapesDataset(CocoDataset):
    """Generates `num_images` images from `seed` in a subdirectory of `data_root`, unless they exist already."""

    METAINFO = {'classes': CLASSES}  # noqa: RUF012

    def __init__(self, data_root: str, num_images: PositiveInt, seed: NonNegativeInt, **kwargs: Any):
        ann_file = get_shapes_ann_file(data_root, num_images, seed)
        image_dir = ann_file.parent
        if is_main_process() and not ann_file.exists():
            write_shapes(ann_file, image_dir, num_images, seed)
        barrier()
        super().__init__(ann_file=str(ann_file), data_prefix={'img': str(image_dir)}, **kwargs)


def get_shapes_ann_file(data_root: str, num_images: int, seed: int) -> Path:
    """Return the annotation file of the `ShapesDataset` with these arguments."""
    return Path(data_root, f'seed{seed}-{num_images}', 'annotations.json').absolute()


def write_shapes(ann_file: Path, image_dir: Path, num_images: int, seed: int) -> None:
    """Write `num_images` images to `image_dir`. `ann_file` is written last, so it marks a complete dataset."""
    rng = random.Random(seed)
    image_dir.mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, num_images + 1):
        image, shapes = _draw_shapes(rng)
        file_name = f'{seed}-{image_id:04}.png'
        image.save(image_dir / file_name)
        images.append({'id': image_id, 'file_name': file_name, 'width': IMAGE_SIZE, 'height': IMAGE_SIZE})
        for label, box in shapes:
            record = {'id': len(annotations) + 1, 'image_id': image_id, 'category_id': label + 1}
            annotations.append({**record, 'bbox': box, 'area': box[2] * box[3], 'iscrowd': 0})
    categories = [{'id': label + 1, 'name': name} for label, name in enumerate(CLASSES)]
    write_atomic(ann_file, json.dumps({'images': images, 'annotations': annotations, 'categories': categories}))


def _draw_shapes(rng: random.Random) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """Return an image of bright, disjoint shapes with aspect ratios from 1:4 to 4:1, and their (label, xywh)."""

    def sample_color(low: int, high: int) -> tuple[int, ...]:
        return tuple(rng.randint(low, high) for _ in range(3))

    background = Image.frombytes('RGB', (4, 4), bytes(rng.randint(0, 90) for _ in range(4 * 4 * 3)))
    image = background.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    shapes: list[tuple[int, list[int]]] = []
    for _ in range(MAX_SHAPES):
        side = rng.uniform(24, 60)
        sqrt_ratio = 2 ** rng.uniform(-1, 1)
        w, h = round(side * sqrt_ratio), round(side / sqrt_ratio)
        x, y = rng.randrange(IMAGE_SIZE - w), rng.randrange(IMAGE_SIZE - h)
        if any(_are_touching([x, y, w, h], other_box) for _, other_box in shapes):
            continue
        label = rng.randrange(len(CLASSES))
        right = x + w - 1
        bottom = y + h - 1
        if CLASSES[label] == 'triangle':
            draw.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], fill=sample_color(110, 255))
        else:
            getattr(draw, CLASSES[label])((x, y, right, bottom), fill=sample_color(110, 255))
        shapes.append((label, [x, y, w, h]))
    return image, shapes


def _are_touching(first_box: list[int], second_box: list[int]) -> bool:
    x1, y1, w1, h1 = first_box
    x2, y2, w2, h2 = second_box
    return x1 <= x2 + w2 and x2 <= x1 + w1 and y1 <= y2 + h2 and y2 <= y1 + h1
