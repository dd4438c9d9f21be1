import pytest

from ga_plugin.config.loading import load_config
from ga_plugin.config.overrides import apply_overrides
from ga_plugin.errors import InputError


@pytest.fixture
def config():
    return load_config('compact/ga-faster-rcnn_r18_fpn.py')


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('model.rpn_head.loc_filter_th=0.1', "'loc_filter_thr'"),
        ('model.rpn_head.with_adaptation=False', "'with_adaption'"),
        ('model.rpn_haed.stem=none', "'rpn_head'"),
        ('modle.backbone.depth=34', "'model'"),
        ('model.test_cfg.rcnn.score_thresh=0.1', "'score_thr'"),
        ('model.train_cfg.rcnn.assigner.pos_iou=0.1', "'pos_iou_thr'"),
        ('optim_wrapper.optimizer.learning_rate=0.1', 'has no key'),
        ('train_cfg.max_epoch=2', "'max_epochs'"),
        ('train_dataloader.batchsize=2', "'batch_size'"),
        ('train_dataloader.dataset.pipeline.9.scale=1', 'is a list of 5'),
        ('default_hooks.checkpoint.intervall=2', "'interval'"),
        ('model.backbone.depth.value=1', 'is the value 18'),
        ('scale=(640,640)', 'helper variable'),
        ('train_cfg.max_epochs', 'KEY=VALUE'),
        ('model.test_cfg.score_thr=0.1', 'has no key'),  # only a single-stage detector reads it
        ('model.backbone.num_classes=2', 'has no key'),
        ("model.init_cfg=dict(type='Pretrained', checkpoint='a.pth')", 'model.init_cfg.KEY=VALUE'),
        ("model.init_cfg=dict(type='Pretrained')", 'model.init_cfg.KEY=VALUE'),
        ("model.init_cfg={'type': 'Pretrained'}", 'model.init_cfg.KEY=VALUE'),
        ('model.backbone.out_indices=range(0,4)', 'cannot parse the value'),
    ],
)
def test_key_without_effect_is_rejected(config, option, message):
    with pytest.raises(InputError, match=message):
        apply_overrides(config, [option])


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('model.rpn_head.with_shape', False),
        ('model.backbone.with_cp', True),
        ('model.roi_head.bbox_head.reg_class_agnostic', True),  # an argument of a base class
        ('model.train_cfg.rpn.center_ratio', 0.3),
        ('optim_wrapper.optimizer.betas', (0.8, 0.9)),
        ('optim_wrapper.paramwise_cfg.custom_keys.neck.lr_mult', 2),
        ('train_dataloader.pin_memory', True),
        ('train_dataloader.dataset.indices', 4),
        ('train_dataloader.dataset.pipeline.2.scale', (640, 640)),
        ('default_hooks.checkpoint.save_best', 'auto'),
        ('randomness.deterministic', True),
        ('load_from', 'a.pth'),
    ],
)
def test_declared_key_can_be_added(config, key, value):
    apply_overrides(config, [f'{key}={value}'])
    node = config
    for name in key.split('.'):
        node = node[int(name) if name.isdecimal() else name]
    assert node == value


def test_overriding_type_makes_its_arguments_valid(config):
    apply_overrides(config, ['optim_wrapper.optimizer.momentum=0.9', 'optim_wrapper.optimizer.type=SGD'])
    assert config.optim_wrapper.optimizer.momentum == 0.9


def test_key_can_be_set_under_none(config):
    config.model.backbone.init_cfg = None
    apply_overrides(config, ['model.backbone.init_cfg.type=Pretrained', 'model.backbone.init_cfg.checkpoint=a.pth'])
    assert config.model.backbone.init_cfg == {'type': 'Pretrained', 'checkpoint': 'a.pth'}
