"""The default preset learns classes and tight boxes that generalize to held-out images.

Its backbone starts from random weights here, which separate colors well and shapes poorly, so a class is a color.
"""

import json
import random
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torchvision.ops import box_iou

from ga_plugin import Detector
from tests.builders import write_small_preset
from tests.cli.commands import read_metrics, run_cli

CLASS_NAMES = ('red', 'lime', 'blue')
IMAGE_SIZE = 128
QUADRANT_SIZE = IMAGE_SIZE // 2


def write_split(name, image_count, rng):
    """Write images with one rectangle per class, in random quadrants. Return each path's boxes, in class order."""
    bboxes_by_path = {}
    images = []
    annotations = []
    for image_id in range(image_count):
        image = Image.new('RGB', (IMAGE_SIZE, IMAGE_SIZE), 'gray')
        path = Path('data/images', f'{name}{image_id}.png')
        bboxes_by_path[path] = []
        for label, quadrant in enumerate(rng.sample(range(4), len(CLASS_NAMES))):
            width, height = rng.randint(24, 52), rng.randint(24, 52)
            x = quadrant % 2 * QUADRANT_SIZE + rng.randrange(QUADRANT_SIZE - width)
            y = quadrant // 2 * QUADRANT_SIZE + rng.randrange(QUADRANT_SIZE - height)
            ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), fill=CLASS_NAMES[label])
            bboxes_by_path[path].append([x, y, x + width, y + height])
            annotations.append(
                dict(id=len(annotations) + 1, image_id=image_id, category_id=label + 1, bbox=[x, y, width, height])
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        images.append(dict(id=image_id, file_name=path.name, width=IMAGE_SIZE, height=IMAGE_SIZE))
    categories = [dict(id=label + 1, name=class_name) for label, class_name in enumerate(CLASS_NAMES)]
    Path(f'data/{name}.json').write_text(
        json.dumps(dict(images=images, annotations=annotations, categories=categories))
    )
    return bboxes_by_path


def test_the_default_preset_learns_classes_and_tight_boxes():
    rng = random.Random(0)
    write_split('train', 24, rng)
    val_bboxes = write_split('val', 8, rng)
    flags = ['--data', 'data', '--work-dir', 'run', '--image-size', IMAGE_SIZE, '--max-iters', 160]
    options = ['optim_wrapper.optimizer.lr=0.003', 'train_cfg.val_interval=100']
    assert run_cli('train', write_small_preset('accurate.py'), *flags, '--cfg-options', *options) == 0

    # Compare with the drawn rectangles, so that an error shared by training and evaluation cannot cancel out.
    detector = Detector('run')
    ious = []
    for path, gt_bboxes in val_bboxes.items():
        detections = detector(path)
        for class_name, gt_bbox in zip(CLASS_NAMES, gt_bboxes, strict=True):
            best_bbox = next(detection.box for detection in detections if detection.name == class_name)
            ious.append(box_iou(torch.tensor([best_bbox]), torch.tensor([gt_bbox])).item())
    ious = torch.tensor(ious)
    assert (ious > 0.5).float().mean() > 0.9, ious  # the top detection of a class is on that class's rectangle
    assert ious.median() > 0.85, ious
    assert read_metrics('run')['coco/bbox_mAP'] > 0.7
