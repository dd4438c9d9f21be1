"""Small generated images with known relations, for the tests of automatic splits."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE = 64


def draw_random_image(seed, shift=0):
    """Return a smooth random image. `shift` pans the camera by that many pixels."""
    grid = np.random.RandomState(seed).randint(0, 256, (16, 64, 3), np.uint8)
    panorama = Image.fromarray(grid).resize((4 * SIDE, SIDE), Image.Resampling.BICUBIC)
    return panorama.crop((shift, 0, shift + SIDE, SIDE))


def draw_fixed_view(index):
    """Return one background with a small object at a position that depends on `index`, which is below 100."""
    image = draw_random_image(0).point(lambda value: value * 3 // 4)
    row, column = divmod(index, 10)
    ImageDraw.Draw(image).rectangle((6 * column, 6 * row, 6 * column + 2, 6 * row + 2), fill='white')
    return image


def write_dataset(directory, images, annotation_name='all.json'):
    """Write `images`, a dict by file name, with one box each. An image's id is its file name."""
    for file_name, image in images.items():
        Path(directory, file_name).parent.mkdir(parents=True, exist_ok=True)
        image.save(Path(directory, file_name), quality=90)
    content = dict(
        images=[dict(id=file_name, file_name=file_name) for file_name in images],
        annotations=[dict(image_id=file_name, category_id=1, bbox=[8, 8, 32, 32]) for file_name in images],
        categories=[dict(id=1, name='rectangle')],
    )
    Path(directory, annotation_name).write_text(json.dumps(content))
