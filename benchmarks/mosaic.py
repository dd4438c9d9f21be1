"""Paste the validation images into one mosaic, and compare its tiled detections with those of the separate images.

    python benchmarks/mosaic.py MODEL DATA

Detections depend on an image's position and context. The `shifted` row, for images with a black margin, shows how much
of the difference is not caused by tiling.
"""

import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

from ga_plugin import Detector
from ga_plugin.apis.detections import Detections
from ga_plugin.config.data import list_image_records
from ga_plugin.config.image_size import scale_size
from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.io.images import read_image
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.utils.config_tree import get_resize_transforms

SHIFT = 11  # pixels


def compute_match_matrix(first: np.ndarray, second: np.ndarray) -> torch.Tensor:
    """Return [N, M]: whether rows of `first`, [N, 5], and `second`, [M, 5], have IoU >= 0.5 and the same label."""
    ious = box_iou(torch.tensor(first[:, :4]).float(), torch.tensor(second[:, :4]).float())
    return (ious >= 0.5) & torch.tensor(first[:, 4, None] == second[:, 4])


def convert_to_array(detections: Detections, x: int = 0, y: int = 0) -> np.ndarray:
    """Return [N, 5]: the xyxy box, translated by (x, y), and the label of each detection above the threshold."""
    detections = detections.above()
    return np.column_stack([detections.boxes + np.array([x, y, x, y]), detections.labels])


def main(model: str, data_path: Path) -> None:
    detector = Detector(model, tile=False)
    split = DataSource(data_path).find('val', AnnotationReader())
    records = list_image_records(CocoDataset(**split.to_dataset_options(), metainfo={'classes': detector.classes}))
    images = [read_image(record['img_path']) for record in records]
    num_columns = math.ceil(math.sqrt(len(images)))
    num_rows = math.ceil(len(images) / num_columns)
    cell_size = max(max(image.shape) for image in images)
    mosaic = np.zeros((num_rows * cell_size, num_columns * cell_size, 3), np.uint8)
    # Increase the resize scale, so that the objects in a padded image keep their size.
    scale_factor = (cell_size + SHIFT) / cell_size
    transforms = get_resize_transforms(detector.config, 'test')
    scale_options = [
        f'{key}.scale={scale_size(transform["scale"], scale_factor)}' for key, transform in transforms.items()
    ]
    padded_detector = Detector(model, tile=False, cfg_options=scale_options)
    gt_rows = []
    separate_arrays = []
    shifted_arrays = []
    for index, (image, record) in enumerate(zip(images, records, strict=True)):
        row, column = divmod(index, num_columns)
        x, y = column * cell_size, row * cell_size
        mosaic[y : y + image.shape[0], x : x + image.shape[1]] = image
        for instance in record['instances']:
            gt_rows.append([*np.add(instance['bbox'], [x, y, x, y]), instance['bbox_label']])
        separate_arrays.append(convert_to_array(detector(image), x, y))
        padded_image = np.pad(image, [(SHIFT, 0), (SHIFT, 0), (0, 0)])
        shifted_arrays.append(convert_to_array(padded_detector(padded_image), x - SHIFT, y - SHIFT))
    tiled_detector = Detector(model, tile=True)
    start_time = time.perf_counter()
    tiled_array = convert_to_array(tiled_detector(mosaic))
    seconds = time.perf_counter() - start_time
    print(f'{mosaic.shape[1]}x{mosaic.shape[0]} pixels with {len(gt_rows)} objects: {seconds:.0f} s')

    arrays_by_mode = {
        'separate': np.vstack(separate_arrays),
        'shifted': np.vstack(shifted_arrays),
        'downscaled': convert_to_array(detector(mosaic)),
        'tiled': tiled_array,
    }
    for mode, detections in arrays_by_mode.items():
        gt_matches = compute_match_matrix(np.array(gt_rows), detections)
        num_recalled = gt_matches.any(1).sum()
        duplicate_ratio = (gt_matches.any(0).sum() - num_recalled).clamp(min=0) / max(1, len(detections))
        agreement = compute_match_matrix(arrays_by_mode['separate'], detections).any(1).float().mean()
        print(
            f'{mode}: {len(detections)} detections match {num_recalled} objects, and {duplicate_ratio:.1%} of them are '
            f'duplicates. They match {agreement:.0%} of the detections in the separate images.'
        )


if __name__ == '__main__':
    main(sys.argv[1], Path(sys.argv[2]))
