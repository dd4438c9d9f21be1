"""Compare a trained model's location scores in the center regions and in the outside region of its validation images.

python benchmarks/location.py MODEL DATA_DIR
"""

import sys
from pathlib import Path

import torch

from ga_plugin.apis.detector import Detector
from ga_plugin.cli.common import ModelPaths, parse_model
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.visualization.head_outputs import CENTER, OUTSIDE, compute_head_outputs, load_gt_bboxes


def main(model_paths: ModelPaths, data_dir: Path) -> None:
    detector = Detector(*model_paths, 'cpu')
    reader = AnnotationReader()
    _, split = DataSource(data_dir).get_training_splits(reader)
    levels = []
    for image in reader.read(split).images:
        image_path = data_dir / 'images' / image.file_name
        gt_bboxes = load_gt_bboxes(image_path, split.annotations)
        levels += compute_head_outputs(detector.model, detector.prepare(image_path), gt_bboxes, None).levels
    for name, region in (('center', CENTER), ('outside', OUTSIDE)):
        loc_scores = torch.cat([level.loc_scores[level.region_labels == region] for level in levels])
        loc_mask = torch.cat([level.loc_mask[level.region_labels == region] for level in levels])
        print(f'{name} cells: mean probability {loc_scores.mean():.3f}, {loc_mask.float().mean():.1%} kept')


if __name__ == '__main__':
    main(parse_model(sys.argv[1:-1]), Path(sys.argv[-1]))
