"""An override takes effect, or is rejected with a one-line error that names its key."""

import json
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from ga_plugin import Detector
from ga_plugin.checkpoint.io import read_checkpoint
from ga_plugin.config.anchors import AnchorSettings
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import check_new_run, load_config_with_options
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.errors import InputError
from tests.builders import SMALL_CONFIG, SMALL_PRESET
from tests.cli.commands import get_last_checkpoint, run_cli

SAMPLES = Path(__file__).parents[1] / 'samples'
POSITIVE_KEYS = [
    'model.rpn_head.feat_channels',
    'model.rpn_head.deform_groups',
    'model.rpn_head.anchor_generator.shape_std',
    'model.roi_head.bbox_head.fc_out_channels',
    'model.train_cfg.rcnn.sampler.num',
    'model.test_cfg.rpn.max_per_img',
    'train_cfg.max_epochs',
    'train_cfg.val_interval',
    'train_dataloader.batch_size',
    'train_dataloader.dataset.pipeline.2.scale',
    'default_hooks.logger.interval',
    'optim_wrapper.clip_grad.max_norm',
]
NON_NEGATIVE_KEYS = [
    'model.rpn_head.max_kept',
    'model.roi_head.proposal_power',
    'model.test_cfg.rcnn.score_thr',
    'model.test_cfg.rcnn.nms.iou_threshold',
    'optim_wrapper.optimizer.lr',
    'randomness.seed',
    'train_dataloader.num_workers',
]


def resolve_config(name, *options):
    return load_config_with_options(name, Options(cfg_options=options), AnnotationReader())[0]


@pytest.mark.parametrize('key', POSITIVE_KEYS + NON_NEGATIVE_KEYS)
def test_out_of_range_or_non_numeric_value_is_rejected(run_expecting_error, key):
    invalid_values = ['-2', 'many', '0'] if key in POSITIVE_KEYS else ['-2', 'many']
    for value in invalid_values:
        assert f'{key} must be' in run_expecting_error('train', SMALL_CONFIG, '--cfg-options', f'{key}={value}')


@pytest.mark.parametrize('key', ['model.rpn_head.with_adaption', 'model.backbone.norm_eval', 'model.backbone.with_cp'])
def test_string_is_rejected_as_boolean(run_expecting_error, key):
    assert f'{key} must be True or False' in run_expecting_error('train', SMALL_CONFIG, '--cfg-options', f'{key}=no')


@pytest.mark.parametrize(
    ('config', 'flags', 'message'),
    [
        ('compact/rpn_r18_fpn.py', ['model.rpn_head.anchor_generator.octave_base_scale=4'], 'both scales and octave'),
        (SMALL_CONFIG, ['model.rpn_head.dilation=2'], 'changes nothing'),
        (SMALL_CONFIG, ['randomness.seed=1', '--seed', 2], 'the command sets it to 2'),
    ],
)
def test_value_that_would_be_ignored_is_rejected(run_expecting_error, shapes, config, flags, message):
    assert message in run_expecting_error('train', config, '--data', shapes, '--cfg-options', *flags)


@pytest.mark.parametrize(
    ('config', 'key', 'neg_iou_thr'),
    [
        ('compact/ga-faster-rcnn_r18_fpn.py', 'model.train_cfg.rcnn.assigner', '0.6'),
        ('compact/ga-faster-rcnn_r18_fpn.py', 'model.train_cfg.rcnn.assigner', '(0.1,0.6)'),
        ('compact/ga-faster-rcnn_r18_fpn.py', 'model.train_cfg.rcnn.assigner', '(0.4,0.1)'),
        ('compact/cascade-rcnn_r18_fpn.py', 'model.train_cfg.rcnn.2.assigner', '0.6'),
        ('compact/retinanet_r18_fpn.py', 'model.train_cfg.assigner', '0.6'),
        ('presets/fast_plain.py', 'model.train_cfg.rpn.assigner', '0.6'),
    ],
)
def test_neg_iou_thr_above_pos_iou_thr_is_rejected(config, key, neg_iou_thr):
    with pytest.raises(InputError, match=rf'{key}\.neg_iou_thr='):
        check_new_run(resolve_config(config, f'{key}.pos_iou_thr=0.5', f'{key}.neg_iou_thr={neg_iou_thr}'))


def test_stored_model_with_overlapping_iou_thresholds_opens():
    assigner_key = 'model.train_cfg.rcnn.assigner'
    config = Config.fromfile(SAMPLES / 'tiny.py')
    config.merge_from_dict({f'{assigner_key}.pos_iou_thr': 0.5, f'{assigner_key}.neg_iou_thr': 0.6})
    config.dump('saved.py')
    assert Detector('saved.py', SAMPLES / 'checkpoint_v1.pth').classes


def test_scales_override_replaces_octave():
    config = resolve_config('compact/retinanet_r18_fpn.py', 'model.bbox_head.anchor_generator.scales=[2]')
    assert AnchorSettings.from_config(config).generator.scales.tolist() == [2]


def test_training_scale_override_applies_to_evaluation():
    config = resolve_config(SMALL_CONFIG, 'train_dataloader.dataset.pipeline.2.scale=(64,64)')
    assert config.val_dataloader.dataset.pipeline[1].scale == (64, 64)
    assert config.test_dataloader.dataset.pipeline[1].scale == (64, 64)


def test_missing_max_per_img_is_reported(run_expecting_error):
    rpn_cfg = "dict(_delete_=True, nms_pre=9, nms=dict(type='nms', iou_threshold=0.7))"
    Path('custom.py').write_text(f"_base_ = 'compact/rpn_r18_fpn.py'\nmodel = dict(test_cfg=dict(rpn={rpn_cfg}))\n")
    assert 'must state model.test_cfg.rpn.max_per_img' in run_expecting_error('train', 'custom.py')


def test_val_interval_counts_iterations_with_max_iters_and_types_accept_scope_prefix():
    options = [
        'train_cfg.val_interval=2',
        'model.train_cfg.rpn.sampler.type=mmdet.RandomSampler',
        'model.rpn_head.loss_bbox.type=mmdet.GIoULoss',
        'train_dataloader.sampler.type=mmengine.DefaultSampler',
    ]
    assert run_cli('train', SMALL_CONFIG, '--work-dir', 'run', '--max-iters', 4, '--cfg-options', *options) == 0
    scalars_path = next(Path('run').glob('*/vis_data/scalars.json'))
    records = map(json.loads, scalars_path.read_text().splitlines())
    assert [record['step'] for record in records if 'coco/bbox_mAP' in record] == [2, 4]


@pytest.mark.parametrize(
    ('config', 'loaded_key', 'resize_option'),
    [
        (SMALL_CONFIG, 'neck.lateral_convs.0.conv.weight', 'model.roi_head.bbox_head.fc_out_channels=16'),
        (SMALL_PRESET, 'rpn_head.conv_loc.weight', 'model.roi_head.fc_out_channels=16'),
    ],
)
def test_pretrained_init_cfg_loads_the_layers_whose_shapes_match(shapes, config, loaded_key, resize_option):
    flags = ['--data', shapes, '--image-size', 96, '--max-iters', 1, '--cfg-options', 'optim_wrapper.optimizer.lr=0']
    assert run_cli('train', config, '--work-dir', 'source', '--seed', 1, *flags) == 0
    source_path = get_last_checkpoint(Path('source'))
    options = [resize_option, 'model.init_cfg.type=Pretrained', f'model.init_cfg.checkpoint={source_path}']
    assert run_cli('train', config, '--work-dir', 'target', '--seed', 2, *flags, *options) == 0
    source_weights = read_checkpoint(source_path)['state_dict']
    target_weights = read_checkpoint(get_last_checkpoint(Path('target')))['state_dict']
    assert torch.equal(target_weights[loaded_key], source_weights[loaded_key])
