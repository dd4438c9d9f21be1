"""Time the parsing and validation of a generated dataset of COCO's size, against MMDetection's CocoDataset.

    python benchmarks/large_export.py OUT_DIR [NUM_IMAGES]

It has 7.3 boxes per image, each with a polygon. The images are blank JPEGs with distinct content.
The first 100,000 are also written as YOLO and as Pascal VOC, with boxes only.
"""

import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

import ga_plugin  # noqa: F401  # isort: skip
from mmdet.datasets import CocoDataset

from ga_plugin.config.options import Options
from ga_plugin.config.resolution import resolve_training_config
from ga_plugin.datasets.data_source import DataSource

BOXES_PER_IMAGE = 860 / 118  # as in COCO train2017
NUM_CLASSES = 80
POLYGON_POINTS = 24
MAX_YOLO_VOC_IMAGES = 100_000
VOC_OBJECT_TEMPLATE = (
    '<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>'
)


def write_image(path: Path) -> None:
    """The JPEG comment makes the content unique and varies the file size."""
    Image.new('L', (640, 480)).save(path, optimize=True, comment=path.name.ljust(random.randrange(20, 2000)))


def write_coco_split(root: Path, split: str, num_images: int) -> None:
    images = [
        {'id': index, 'file_name': f'{split}{index}.jpg', 'width': 640, 'height': 480} for index in range(num_images)
    ]
    for image in images:
        write_image(root / 'images' / image['file_name'])
    annotations = []
    for index in range(round(num_images * BOXES_PER_IMAGE)):
        width, height = (round(4 * 100 ** random.random(), 2) for _ in range(2))
        box = [round(random.uniform(0, 640 - width), 2), round(random.uniform(0, 480 - height), 2), width, height]
        polygon = [round(box[axis] + random.random() * box[2 + axis], 2) for axis in (0, 1) * POLYGON_POINTS]
        ids = {'id': index + 1, 'image_id': random.randrange(num_images), 'category_id': index % NUM_CLASSES}
        annotations.append({**ids, 'bbox': box, 'area': width * height, 'iscrowd': 0, 'segmentation': [polygon]})
    categories = [{'id': label, 'name': str(label)} for label in range(NUM_CLASSES)]
    dataset = {'images': images, 'annotations': annotations, 'categories': categories}
    (root / f'{split}.json').write_text(json.dumps(dataset))


def write_yolo_and_voc(root: Path) -> None:
    dataset = json.loads((root / 'train.json').read_bytes())
    boxes_by_image_id = defaultdict(list)
    for annotation in dataset['annotations']:
        boxes_by_image_id[annotation['image_id']].append((annotation['category_id'], *annotation['bbox']))
    for directory in ('yolo/images', 'yolo/labels', 'voc/JPEGImages', 'voc/Annotations'):
        (root / directory).mkdir(parents=True)
    (root / 'yolo/classes.txt').write_text('\n'.join(map(str, range(NUM_CLASSES))))
    for index in range(min(len(dataset['images']), MAX_YOLO_VOC_IMAGES)):
        for directory in ('yolo/images', 'voc/JPEGImages'):
            (root / directory / f'{index}.jpg').symlink_to(f'../../images/train{index}.jpg')
        rows = (
            f'{label} {(x + w / 2) / 640} {(y + h / 2) / 480} {w / 640} {h / 480}\n'
            for label, x, y, w, h in boxes_by_image_id[index]
        )
        (root / f'yolo/labels/{index}.txt').write_text(''.join(rows))
        objects = (
            VOC_OBJECT_TEMPLATE.format(label, *map(round, (x + 1, y + 1, x + w, y + h)))
            for label, x, y, w, h in boxes_by_image_id[index]
        )
        (root / f'voc/Annotations/{index}.xml').write_text(f'<annotation>{"".join(objects)}</annotation>')


def print_duration(name: str, function: Callable[[], object]) -> None:
    start_time = time.perf_counter()
    function()
    print(f'{name}: {time.perf_counter() - start_time:.1f} s')


def read_dataset(root: Path) -> None:
    resolve_training_config('compact/ga-faster-rcnn_r18_fpn.py', Options([DataSource(root)]))


def main(root: Path, num_images: int) -> None:
    if not (root / 'train.json').exists():
        random.seed(0)
        (root / 'images').mkdir(parents=True)
        write_coco_split(root, 'val', 100)
        write_coco_split(root, 'train', num_images)
        write_yolo_and_voc(root)
    print_duration('--data, with validation', partial(read_dataset, root))
    options = {
        'ann_file': str(root / 'train.json'),
        'metainfo': {'classes': [str(label) for label in range(NUM_CLASSES)]},
    }
    print_duration(
        "MMDetection's CocoDataset, without validation", lambda: CocoDataset(**options, data_prefix={'img': ''})
    )
    for name in ('yolo', 'voc'):
        print_duration(f'--data as {name}, with validation', partial(read_dataset, root / name))


if __name__ == '__main__':
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 118_000)
