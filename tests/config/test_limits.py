import json
from pathlib import Path

import pytest
from PIL import Image

from ga_plugin import Detector
from ga_plugin.config.limits import adjust_detection_limits
from ga_plugin.config.loading import load_config
from ga_plugin.utils.config_tree import get_config_value
from tests.builders import SMALL_CONFIG
from tests.cli.commands import run_cli

GUIDED_CONFIG = 'compact/ga-faster-rcnn_r18_fpn.py'


def load_adjusted_config(name, max_box_count, typical_box_count, overridden_keys=()):
    config = load_config(name)
    config.boxes_per_image = dict(most=max_box_count, usual=typical_box_count)
    adjust_detection_limits(config, overridden_keys)
    return config


def test_the_box_counts_of_coco_change_no_limit():
    config = load_adjusted_config(GUIDED_CONFIG, 93, 40)
    original = load_config(GUIDED_CONFIG)
    assert (config.model, config.val_evaluator) == (original.model, original.val_evaluator)


@pytest.mark.parametrize(
    ('name', 'key', 'expected'),
    [
        (GUIDED_CONFIG, 'model.rpn_head.max_kept', 0.2),
        (GUIDED_CONFIG, 'model.test_cfg.rpn.nms_pre', 2000),
        (GUIDED_CONFIG, 'model.test_cfg.rpn.max_per_img', 600),
        (GUIDED_CONFIG, 'model.train_cfg.rpn_proposal.max_per_img', 600),
        (GUIDED_CONFIG, 'model.test_cfg.rcnn.max_per_img', 200),
        (GUIDED_CONFIG, 'val_evaluator.0.max_dets', 200),
        ('compact/faster-rcnn_r18_fpn.py', 'model.test_cfg.rpn.max_per_img', 1000),
        ('compact/ga-retinanet_r18_fpn.py', 'model.test_cfg.max_per_img', 200),
    ],
)
def test_each_limit_follows_150_boxes_per_image(name, key, expected):
    assert get_config_value(load_adjusted_config(name, 150, 150), key) == expected


def test_one_dense_image_raises_only_the_test_time_limits():
    model = load_adjusted_config(GUIDED_CONFIG, 400, 30).model
    original = load_config(GUIDED_CONFIG).model
    assert (model.test_cfg.rcnn.max_per_img, model.test_cfg.rpn.max_per_img) == (500, 500)
    assert (model.train_cfg, model.rpn_head) == (original.train_cfg, original.rpn_head)


def test_an_overridden_limit_is_not_raised():
    key = 'model.test_cfg.rcnn.max_per_img'
    assert get_config_value(load_adjusted_config(GUIDED_CONFIG, 150, 150, [key]), key) == 100


@pytest.mark.trains
def test_the_limits_are_logged_and_stored_with_the_model():
    Path('data/images').mkdir(parents=True)
    Image.effect_noise((192, 192), 60).save('data/images/a.png')
    boxes = [[12 * column, 18 * row, 10, 16] for column in range(15) for row in range(10)]
    content = dict(
        images=[dict(id=1, file_name='a.png')],
        categories=[dict(id=1, name='seed')],
        annotations=[dict(image_id=1, category_id=1, bbox=box) for box in boxes],
    )
    for split in ('train', 'val'):
        Path(f'data/{split}.json').write_text(json.dumps(content))
    assert run_cli('train', SMALL_CONFIG, '--data', 'data', '--work-dir', 'run', '--max-iters', 1) == 0
    assert 'rcnn.max_per_img=200' in next(Path('run').glob('*/*.log')).read_text()
    for model in (['run'], [SMALL_CONFIG, 'run/model.safetensors']):
        assert Detector(*model).model.roi_head.test_cfg.max_per_img == 200
