import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from ga_plugin import Detector
from tests.builders import SMALL_CONFIG
from tests.cli.commands import read_metrics, run_cli

SIDE = 192  # of a generated image, in pixels


@pytest.fixture
def mosaic(shapes):
    """Write the eight training images as one labeled image, for training and validation. Return the eight images."""
    content = json.loads((shapes / 'train.json').read_text())
    images = [cv2.imread(str(shapes / 'images' / image['file_name'])) for image in content['images']]
    Path('data').mkdir()
    cv2.imwrite('data/mosaic.png', np.hstack(images))
    offsets = {image['id']: index * SIDE for index, image in enumerate(content['images'])}
    boxes = [
        dict(
            image_id=1,
            category_id=box['category_id'],
            bbox=[box['bbox'][0] + offsets[box['image_id']], *box['bbox'][1:]],
        )
        for box in content['annotations']
    ]
    mosaic_content = {**content, 'images': [dict(id=1, file_name='mosaic.png')], 'annotations': boxes}
    for split in ('train', 'val'):
        Path(f'data/{split}.json').write_text(json.dumps(mosaic_content))
    return images


def test_tiled_inference_recalls_the_detections_of_the_separate_images(trained_dir, mosaic):
    detector = Detector(trained_dir)
    expected_boxes = np.vstack(
        [detections.above().boxes + np.tile([index * SIDE, 0], 2) for index, detections in enumerate(detector(mosaic))]
    )

    def compute_recall(detections):
        ious = box_iou(torch.tensor(expected_boxes), torch.tensor(detections.above(detector.score_thr / 2).boxes))
        return (ious >= 0.5).any(1).float().mean()

    tiled_detector = Detector(trained_dir, tile=True)
    assert tiled_detector.tile_size == SIDE
    tiled_detections = tiled_detector('data/mosaic.png')
    assert compute_recall(tiled_detections) > 0.85
    assert compute_recall(detector('data/mosaic.png')) < 0.2
    assert tiled_detector(mosaic[0]) == detector(mosaic[0])
    assert run_cli('predict', trained_dir, 'data', '--tile', '--out-dir', 'out') == 0
    (record,) = json.loads(Path('out/predictions.json').read_text())
    scores = [detection['score'] for detection in record['detections']]
    assert scores == pytest.approx(tiled_detections.scores, abs=1e-5)


def test_a_model_that_trains_on_tiles_is_evaluated_on_full_images_and_tiles_by_default(
    trained_dir, mosaic, capsys, run_expecting_error
):
    command = ['train', SMALL_CONFIG, '--data', 'data', '--load-from', trained_dir, '--max-iters', 4]
    assert run_cli(*command, '--work-dir', 'untiled') == 0
    assert 'Add --tile' in capsys.readouterr().out
    assert run_cli(*command, '--work-dir', 'run', '--tile') == 0
    assert 'Add --tile' not in capsys.readouterr().out
    metrics = read_metrics('run')
    assert sum(value for name, value in metrics.items() if name.endswith('/boxes')) == 30
    assert metrics['coco/bbox_mAP_50'] > 0.4 > 0.1 > read_metrics('untiled')['coco/bbox_mAP_50']

    assert run_cli('test', 'run', '--work-dir', 'tested', '--show-dir', 'drawn') == 0
    assert read_metrics('tested') == pytest.approx(metrics, abs=1e-4)
    assert (Detector('run').tile_size, Detector('run', tile=False).tile_size) == (SIDE, None)
    assert Detector('untiled', tile=True).tile_size == 8 * SIDE  # which gives objects their training size
    assert 'tiles.size' in run_expecting_error(
        'train', SMALL_CONFIG, '--data', 'data', '--max-iters', 4, '--work-dir', 'run', '--resume'
    )
    assert '--tile-size must be' in run_expecting_error('predict', 'run', 'data', '--out-dir', 'out', '--tile-size', 0)
