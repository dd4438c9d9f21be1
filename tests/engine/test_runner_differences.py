"""MMDetection's train.py loads a config with `Config.fromfile`, and trains it with mmengine's runner."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from ga_plugin.checkpoint.io import read_checkpoint
from ga_plugin.config.loading import load_config
from tests.builders import SMALL_CONFIG
from tests.cli.commands import run_cli

pytestmark = pytest.mark.trains

WARNING_PREFIX = 'This config needs `ga-plugin train`.'


def write_config(box_count, dtype, **overrides):
    """Write custom.py, which trains the small model for two iterations on one image with `box_count` boxes."""
    cv2.imwrite('image.png', np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(192, 192), dtype=dtype))
    bboxes = [[12 * (index % 15), 18 * (index // 15), 10, 16] for index in range(box_count)]
    annotations = [dict(image_id=1, category_id=1, bbox=bbox) for bbox in bboxes]
    images = [dict(id=1, file_name='image.png')]
    content = dict(images=images, categories=[dict(id=1, name='seed')], annotations=annotations)
    Path('train.json').write_text(json.dumps(content))
    config = load_config(SMALL_CONFIG)
    config.model.roi_head.bbox_head.num_classes = 1
    config.train_dataloader.dataset = dict(
        type='ga_plugin.CocoDataset',
        metainfo=dict(classes=('seed',)),
        ann_file='train.json',
        data_prefix=dict(img='.'),
        pipeline=config.train_pipeline,
    )
    config.train_cfg.max_epochs = 2
    config.update({f'{stage}_{name}': None for stage in ('val', 'test') for name in ('dataloader', 'evaluator', 'cfg')})
    config.merge_from_dict({'work_dir': 'mmdet_run', **overrides})
    config.dump('custom.py')


def read_warnings(work_dir):
    log = next(Path(work_dir).glob('*/*.log')).read_text()
    return [line for line in log.splitlines() if WARNING_PREFIX in line]


def test_one_line_names_every_difference():
    overrides = dict(auto_anchors=True, auto_scale_epochs=dict(enable=True, base_num_images=1), tiles=dict(enable=True))
    write_config(150, np.uint16, auto_scale_lr=dict(base_batch_size=1), **overrides)
    Runner.from_cfg(Config.fromfile('custom.py')).train()
    (warning,) = read_warnings('mmdet_run')
    for expected in ('auto_anchors', 'auto_scale_epochs', 'tiles', 'warm-up', 'Adam', '150 boxes', 'intensity_range'):
        assert expected in warning


@pytest.mark.skipif(torch.cuda.is_available(), reason="mmengine's runner takes the GPU, which is not deterministic")
def test_without_a_warning_both_runners_train_the_same_weights():
    write_config(3, np.uint8, **{'param_scheduler.0.end': 2})
    Runner.from_cfg(Config.fromfile('custom.py')).train()
    assert run_cli('train', 'custom.py', '--work-dir', 'run') == 0
    assert read_warnings('mmdet_run') == read_warnings('run') == []
    expected_weights = read_checkpoint('run/epoch_2.pth')['state_dict']
    for name, weights in read_checkpoint('mmdet_run/epoch_2.pth')['state_dict'].items():
        assert weights.equal(expected_weights[name]), name
