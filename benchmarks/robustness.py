"""Evaluate models on validation images that are shrunk and shifted on a black canvas of their original size.

python benchmarks/robustness.py DATA MODEL [MODEL ...]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ga_plugin import Detector
from ga_plugin.datasets.io.images import read_image
from ga_plugin.utils.markdown import format_markdown_table

# (scale, shift in pixels). The first is the reference.
TRANSFORMS = ((1, 0), (0.95, 11), (0.7, 0))


def write_transformed_split(data_dir: Path, output_dir: Path, scale: float, shift: int) -> None:
    """Write `data_dir`'s val.json and its images/ to `output_dir`, scaled by `scale` and then shifted by `shift`."""
    dataset = json.loads((data_dir / 'val.json').read_bytes())
    (output_dir / 'images').mkdir()
    factors_by_image_id = {}
    for image in dataset['images']:
        pixels = read_image(data_dir / 'images' / image['file_name'])
        size = np.array(pixels.shape[1::-1])
        scaled_size = (size * scale).round().astype(int)
        factors_by_image_id[image['id']] = np.tile(scaled_size / size, 2)
        resized = cv2.resize(pixels, scaled_size, interpolation=cv2.INTER_AREA)
        padding = [(shift, max(0, margin - shift)) for margin in (size - scaled_size)[::-1]]
        canvas = np.pad(resized, [*padding, (0, 0)])
        image.update(file_name=f'{image["id"]}.png', height=canvas.shape[0], width=canvas.shape[1])
        cv2.imwrite(str(output_dir / 'images' / image['file_name']), canvas)
    for annotation in dataset['annotations']:
        bbox = annotation['bbox'] * factors_by_image_id[annotation['image_id']] + [shift, shift, 0, 0]
        annotation.update(bbox=bbox.tolist(), area=bbox[2] * bbox[3])
    (output_dir / 'val.json').write_text(json.dumps(dataset))


def main(data_dir: Path, models: list[str]) -> None:
    aps_by_model: dict[str, list[float]] = {model: [] for model in models}
    for scale, shift in TRANSFORMS:
        with TemporaryDirectory() as directory:
            write_transformed_split(data_dir, Path(directory), scale, shift)
            for model, aps in aps_by_model.items():
                detector = Detector(model, cfg_options=['log_level=ERROR'])
                aps.append(100 * detector.evaluate(directory, 'val')['coco/bbox_mAP'])
    header = ['AP', *(f'scale {scale}, shift {shift}' for scale, shift in TRANSFORMS)]
    rows = [[model, *(f'{ap:.1f} ({ap / aps[0]:.0%})' for ap in aps)] for model, aps in aps_by_model.items()]
    print(format_markdown_table([header, *rows]), end='')


if __name__ == '__main__':
    main(Path(sys.argv[1]), sys.argv[2:])
