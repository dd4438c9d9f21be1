import pytest

from ga_plugin.config.limits import adjust_detection_limits
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import load_config_with_options
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.errors import InputError


def resolve_config(name, **options):
    return load_config_with_options(name, Options(work_dir='run', **options), AnnotationReader())[0]


@pytest.mark.parametrize(
    ('source', 'num_proposals', 'pos_iou_thr', 'expected'),
    [
        ('two_stage/plain_1000_iou50.py', 300, 0.6, 'two_stage/plain_300_iou60.py'),
        ('coco/ga-faster-rcnn_r50_fpn_1x.py', 1000, 0.5, 'coco/two_stage/guided_1000_iou50.py'),
        ('coco/ga-faster-rcnn_r50_fpn_1x.py', None, 0.5, 'coco/two_stage/guided_300_iou50.py'),
        ('presets/frozen/fast.py', 1000, None, 'presets/grid/guided_1000_iou60.py'),
    ],
)
def test_flags_give_the_config_of_the_grid_cell(source, num_proposals, pos_iou_thr, expected):
    config = resolve_config(source, num_proposals=num_proposals, pos_iou_thr=pos_iou_thr)
    assert config.to_dict() == resolve_config(expected).to_dict()


def test_cascade_stages_shift_equally():
    config = resolve_config('compact/cascade-rcnn_r18_fpn.py', pos_iou_thr=0.6)
    assigners = [stage.assigner for stage in config.model.train_cfg.rcnn]
    for name in ('pos_iou_thr', 'neg_iou_thr', 'min_pos_iou'):
        assert [assigner[name] for assigner in assigners] == [0.6, 0.7, 0.8]


def test_fast_rcnn_loads_the_requested_number_of_saved_proposals():
    config = resolve_config('compact/ga-fast-rcnn_r18_fpn.py', num_proposals=50)
    for stage in ('train', 'val', 'test'):
        assert config[f'{stage}_dataloader'].dataset.pipeline[-2].max_per_img == 50


def test_dense_data_does_not_raise_the_requested_count():
    config, overrides = load_config_with_options('presets/fast.py', Options(num_proposals=50), AnnotationReader())
    config.boxes_per_image = dict(most=150, usual=150)
    adjust_detection_limits(config, overrides)
    assert config.model.train_cfg.rpn_proposal.max_per_img == config.model.test_cfg.rpn.max_per_img == 50
    assert config.model.test_cfg.rcnn.max_per_img == 200


@pytest.mark.parametrize(
    ('name', 'options', 'message'),
    [
        ('compact/retinanet_r18_fpn.py', dict(num_proposals=300), 'needs a two-stage config'),
        ('compact/rpn_r18_fpn.py', dict(pos_iou_thr=0.6), 'needs a two-stage config'),
        ('presets/fast.py', dict(num_proposals=0), '1 or more, not 0'),
        ('presets/fast.py', dict(pos_iou_thr=60), 'at most 1, not 60'),
        ('presets/fast.py', dict(pos_iou_thr=float('nan')), 'at most 1, not nan'),
        ('compact/cascade-rcnn_r18_fpn.py', dict(pos_iou_thr=0.9), r'\[0.9, 1.0, 1.1\]'),
        ('presets/fast.py', dict(num_proposals=9, cfg_options=['model.test_cfg.rpn.max_per_img=8']), 'sets it to 9'),
    ],
)
def test_invalid_setting_is_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        resolve_config(name, **options)
