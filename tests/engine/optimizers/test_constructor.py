import pytest
from mmengine.optim import build_optim_wrapper
from torch import nn

LEARNING_RATE = 0.1
WEIGHT_DECAY = 0.05


@pytest.fixture
def model():
    backbone = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1).requires_grad_(False))
    head = nn.ModuleDict(dict(depthwise=nn.Conv2d(4, 4, 3, groups=4), norm=nn.LayerNorm(4), fc_cls=nn.Linear(4, 2)))
    return nn.ModuleDict(dict(backbone=backbone, roi_head=head))


def build_optimizer(model, paramwise_cfg, constructor='ga_plugin.FewGroupsConstructor', weight_decay=WEIGHT_DECAY):
    optimizer = dict(type='AdamW', lr=LEARNING_RATE, weight_decay=weight_decay)
    config = dict(constructor=constructor, optimizer=optimizer, paramwise_cfg=paramwise_cfg)
    return build_optim_wrapper(model, config).optimizer


def get_options_by_name(model, optimizer):
    names = {parameter: name for name, parameter in model.named_parameters()}
    return {
        names[parameter]: (group['lr'], group['weight_decay'], group['betas'])
        for group in optimizer.param_groups
        for parameter in group['params']
        if parameter.requires_grad
    }


@pytest.mark.parametrize(
    'paramwise_cfg',
    [
        dict(bias_lr_mult=2),
        dict(bias_decay_mult=0.5, norm_decay_mult=0.25, dwconv_decay_mult=0.1),
        dict(flat_decay_mult=1),
        dict(custom_keys={'fc_cls': dict(lr_mult=10, decay_mult=2)}, bias_lr_mult=2),
        dict(custom_keys={'head': dict(lr_mult=3, decay_mult=0), '.norm.': dict(lr=0.5, weight_decay=0.2)}),
        dict(custom_keys={'fc_cls.weight': dict(betas=[0.5, 0.9])}),
    ],
)
def test_paramwise_cfg_gives_the_options_of_mmengine(model, paramwise_cfg):
    reference = build_optimizer(model, {'flat_decay_mult': 0, **paramwise_cfg}, 'DefaultOptimWrapperConstructor')
    optimizer = build_optimizer(model, paramwise_cfg)
    assert get_options_by_name(model, optimizer) == get_options_by_name(model, reference)
    assert len(optimizer.param_groups) < len(reference.param_groups)


@pytest.mark.parametrize('weight_decay', [WEIGHT_DECAY, 0])
def test_the_presets_groups_keep_the_order_that_stored_checkpoints_have(model, weight_decay, capsys):
    optimizer = build_optimizer(model, dict(custom_keys=dict(backbone=dict(lr_mult=0.5))), weight_decay=weight_decay)
    assert [(group['lr'], group['weight_decay'], len(group['params'])) for group in optimizer.param_groups] == [
        (LEARNING_RATE, weight_decay, 2),
        (LEARNING_RATE, 0, 4),
        (LEARNING_RATE / 2, weight_decay, 1),
        (LEARNING_RATE / 2, 0, 3),
    ]
    assert not capsys.readouterr().out


def test_a_shared_parameter_is_in_one_group():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    (group,) = build_optimizer(model, dict(bias_lr_mult=2)).param_groups
    assert len(group['params']) == 1
