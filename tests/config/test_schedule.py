from unittest.mock import MagicMock

import pytest
import torch
from mmengine.registry import PARAM_SCHEDULERS
from mmengine.runner import EpochBasedTrainLoop

from ga_plugin.config import schedule
from ga_plugin.config.loading import load_config
from ga_plugin.config.schedule import fit_schedule, fit_val_interval


def get_learning_rates(config, total_iters):
    """Return the learning rate at each iteration of mmengine's schedulers, for a base rate of 1."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedulers = [
        PARAM_SCHEDULERS.build({'end': total_iters, **scheduler, 'optimizer': optimizer})
        for scheduler in config.param_scheduler
    ]
    rates = []
    for _ in range(total_iters):
        rates.append(optimizer.param_groups[0]['lr'])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return rates


def test_max_iters_rescales_the_warmup_and_the_milestones():
    config = load_config('coco/faster-rcnn_r50_fpn_1x.py')
    config.param_scheduler[0].end = 4  # one of the 12 epochs
    fit_schedule(config, 8, max_iters=120)
    rates = get_learning_rates(config, 120)
    assert [rates[iteration] for iteration in (0, 9, 79, 80, 109, 110)] == pytest.approx([0.001, 1, 1, 0.1, 0.1, 0.01])


def test_a_short_run_still_warms_up_and_decays():
    config = load_config('compact/rpn_r18_fpn.py')
    config.train_cfg.max_epochs = 10_000
    fit_schedule(config, 8, max_iters=20)
    rates = get_learning_rates(config, 20)
    assert rates[0] == pytest.approx(0.01)
    assert max(rates) > 0.95
    assert rates[-1] < 0.01


@pytest.mark.parametrize(
    ('config_name', 'num_images', 'length', 'total_iters'),
    [
        ('presets/frozen/accurate.py', 40, dict(epochs=2), 80),
        ('presets/frozen/accurate.py', 40, dict(max_iters=80), 80),
        ('presets/frozen/fast.py', 2, {}, 240),  # auto_scale_epochs gives 8 * sqrt(450 / 2) epochs
        ('compact/rpn_r18_fpn.py', 40, dict(epochs=2), 80),
        ('compact/rpn_r18_fpn.py', 10, {}, 80),
        ('compact/rpn_r18_fpn.py', 8, dict(max_iters=400), 400),
    ],
)
def test_the_warmup_takes_at_most_a_tenth_of_the_run(config_name, num_images, length, total_iters):
    config = load_config(config_name)
    fit_schedule(config, num_images, **length)
    assert config.param_scheduler[0].end == total_iters // 10
    assert max(get_learning_rates(config, total_iters)) > 0.97


@pytest.mark.parametrize(
    'warmup',
    [
        dict(type='LinearLR', end=1),
        dict(type='QuadraticWarmupLR', end=1, convert_to_iter_based=True),
        dict(type='ConstantLR', by_epoch=False, end=500),
    ],
)
def test_other_warmup_schedulers_are_capped(warmup):
    config = load_config('compact/rpn_r18_fpn.py')
    config.param_scheduler = [warmup]
    fit_schedule(config, 10)
    assert config.param_scheduler == [dict(type=warmup['type'], by_epoch=False, end=8)]


def test_a_linear_decay_and_an_overridden_warmup_are_not_capped():
    config = load_config('compact/rpn_r18_fpn.py')
    config.param_scheduler[1] = dict(type='LinearLR', start_factor=0.9, end_factor=0.1, by_epoch=False, end=80)
    fit_schedule(config, 10, overrides={'param_scheduler.0.end': 100})
    assert [scheduler['end'] for scheduler in config.param_scheduler] == [100, 80]


def test_an_epoch_is_shorter_with_more_processes(monkeypatch):
    monkeypatch.setattr(schedule, 'get_world_size', lambda: 4)
    config = load_config('coco/faster-rcnn_r50_fpn_1x.py')
    fit_schedule(config, 8000, max_iters=6000)  # half of 12 epochs of 1,000 iterations
    assert (config.param_scheduler[0].end, config.default_hooks.checkpoint.interval) == (250, 1000)


@pytest.mark.parametrize(('num_images', 'epochs'), [(50, 36), (450, 12), (1800, 6), (50_000, 3)])
def test_the_epochs_of_a_preset_follow_the_square_root_of_the_image_count(num_images, epochs):
    config = load_config('presets/frozen/accurate.py')
    for _ in range(2):  # the second call is that of training the saved config
        fit_schedule(config, num_images)
        assert (config.train_cfg.max_epochs, config.param_scheduler[0].end) == (epochs, 100)


def test_epochs_rescale_the_milestones():
    config = load_config('coco/faster-rcnn_r50_fpn_1x.py')
    fit_schedule(config, 1000, epochs=24)
    warmup, decay = config.param_scheduler
    assert (config.train_cfg.max_epochs, warmup.end, decay.end, decay.milestones) == (24, 500, 24, [16, 22])


@pytest.mark.parametrize(
    ('num_images', 'num_val_images', 'length', 'selects_best_model', 'interval'),
    [
        (450, 50, {}, True, 1),  # 8 validations cost 380 of 3,600 images
        (450, 1000, {}, True, 8),  # one costs 475
        (450, 50, dict(max_iters=100_000), True, 5000),  # at most 20
        (450, 50, {}, False, 4),
        (450, 50, dict(max_iters=1000), False, 1000),
    ],
)
def test_the_validation_interval_follows_the_split_sizes(
    num_images, num_val_images, length, selects_best_model, interval
):
    config = load_config('presets/frozen/fast.py')
    fit_schedule(config, num_images, **length)
    fit_val_interval(config, num_images, num_val_images, selects_best_model)
    assert config.train_cfg.val_interval == interval


def test_remaining_validations_go_to_the_last_epochs():
    config = load_config('presets/frozen/fast.py')
    fit_val_interval(config, 448, 190, selects_best_model=True)  # 583 images' time allows 5 validations of 110
    runner = MagicMock()
    loop = EpochBasedTrainLoop(
        runner,
        torch.utils.data.DataLoader([]),
        **{key: value for key, value in config.train_cfg.items() if key != 'type'},
    )
    validated_epochs = []
    runner.val_loop.run = lambda: validated_epochs.append(loop.epoch)
    loop.run()
    assert validated_epochs == [2, 4, 6, 7, 8]
