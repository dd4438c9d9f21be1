from pathlib import Path

import pytest

from ga_plugin.config.loading import load_config
from ga_plugin.errors import InputError


@pytest.mark.parametrize('prefix', ['', 'ga_plugin::'])
def test_a_config_anywhere_inherits_a_packaged_one_by_name(prefix):
    Path('custom.py').write_text(f"_base_ = '{prefix}compact/ga-rpn_r18_fpn.py'\ntrain_cfg = dict(max_epochs=3)\n")
    config = load_config('custom.py')
    assert (config.model, config.train_cfg.max_epochs) == (load_config('compact/ga-rpn_r18_fpn.py').model, 3)


def test_a_local_base_has_priority_over_a_packaged_one():
    Path('demo.py').write_text('x = 1\n')
    Path('custom.py').write_text("_base_ = 'demo.py'\n")
    assert load_config('custom.py').x == 1


def test_a_misspelled_base_gets_the_nearest_name():
    Path('custom.py').write_text("_base_ = 'ga_plugin::compact/ga-rpn_r18.py'\n")
    with pytest.raises(InputError, match=r'compact/ga-rpn_r18_fpn\.py'):
        load_config('custom.py')


def test_a_base_can_name_an_mmdet_config():
    Path('custom.py').write_text("_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'\n")
    assert load_config('custom.py').model.backbone.depth == 50
