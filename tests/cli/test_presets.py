import json
import re
from pathlib import Path

import pytest
import torch

from ga_plugin import Detector
from ga_plugin.checkpoint.io import read_checkpoint
from tests.builders import SMALL_PRESET, write_small_preset
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli


@pytest.fixture
def train_command(shapes):
    return ['train', SMALL_PRESET, '--data', shapes, '--image-size', 192, '--epochs', 2, '--work-dir']


def load_weights(work_dir):
    return dict(read_checkpoint(get_last_checkpoint(work_dir))['state_dict'])


def read_log(work_dir):
    return next(Path(work_dir).glob('*/*.log')).read_text()


def test_it_learns_proposals_and_every_command_accepts_the_trained_model(trained_preset_dir, shapes):
    image = shapes / 'images/1-0001.png'
    assert read_metrics(trained_preset_dir)['proposal/AR@100'] > 0.2  # on random features; untrained, it is under 0.1
    assert run_cli('test', get_last_checkpoint(trained_preset_dir), '--work-dir', 'tested') == 0
    assert read_metrics('tested') == read_metrics(
        trained_preset_dir
    )  # although training read its features from the cache
    assert run_cli('predict', trained_preset_dir, image, '--out-dir', 'out') == 0
    predictions = json.loads(Path('out/predictions.json').read_text())
    scores = [detection['score'] for detection in predictions[0]['detections']]
    assert scores == sorted(scores, reverse=True) != []
    assert run_cli('draw-anchors', 'guided', trained_preset_dir, image, '--out', 'guided.png') == 0
    assert not Path('cache').exists()


def test_a_cold_a_warm_and_no_cache_give_the_same_model(train_command, capsys):
    train_command = [*train_command[:-1], '--device', 'cpu', train_command[-1]]  # a GPU adds gradients in any order
    assert run_cli(*train_command, 'none', '--cfg-options', 'default_hooks.feature_cache=None') == 0
    assert not Path('cache/features').exists()
    assert run_cli(*train_command, 'cold') == run_cli(*train_command, 'warm') == 0
    # Each of 2 epochs reads 8 training images, and the one validation reads 3.
    assert 'Features were computed 0 times and read 19 times' in read_log('warm')
    for work_dir in ('cold', 'warm'):
        torch.testing.assert_close(load_weights(work_dir), load_weights('none'), rtol=0, atol=0)
    assert run_cli(*train_command, 'other', '--seed', 1) == 0  # which gives this backbone other weights
    assert 'Features were computed 0 times' not in read_log('other')

    entry_count = len(list(Path('cache').glob('*/*')))
    assert run_cli('cache') == run_cli('cache', '--clear') == 0
    assert capsys.readouterr().out.count(f'GB in {entry_count} files') == 2
    assert not list(Path('cache/features').iterdir())


def test_tiles_and_features_have_one_size_limit(shapes):
    flags = ['--data', shapes, '--image-size', 96, '--tile', '--max-iters', 3, '--work-dir', 'run']
    assert run_cli('train', SMALL_PRESET, *flags, '--cfg-options', 'default_hooks.feature_cache.limit_gb=0.0001') == 0
    assert list(Path('cache/tiles').iterdir())
    # Tiled validation also receives the cache: the 3 training steps alone would compute features 3 times.
    assert int(re.search(r'Features were computed (\d+) times', read_log('run'))[1]) > 3
    assert sum(path.stat().st_size for path in Path('cache').glob('*/*')) <= 100_000


def test_one_setting_fine_tunes_the_backbone(train_command):
    assert (
        run_cli(*train_command, 'frozen')
        == run_cli(*train_command, 'tuned', '--cfg-options', 'model.backbone.frozen=False')
        == 0
    )
    frozen = load_weights('frozen')
    tuned = load_weights('tuned')
    changed_keys = {
        name for name in frozen if name.startswith('backbone') and not torch.equal(frozen[name], tuned[name])
    }
    assert {name.split('.')[2] for name in changed_keys} == {'0', '1'}
    assert not any('running_' in name for name in changed_keys)


def test_a_fine_tuned_run_saves_tests_and_resumes_its_averaged_weights(shapes):
    command = ['train', write_small_preset('fast.py'), '--data', shapes, '--image-size', 96, '--epochs', 2]
    options = ['--cfg-options', 'default_hooks.checkpoint.interval=1', 'train_dataloader.batch_size=3']
    assert run_cli(*command, '--work-dir', 'run', *options) == 0
    assert not Path('cache/features').exists()
    checkpoint = read_checkpoint('run/epoch_2.pth')
    averaged_weights = checkpoint['state_dict']
    torch.testing.assert_close(dict(read_checkpoint('run/model.safetensors')['state_dict']), dict(averaged_weights))
    first_weights = read_checkpoint('run/epoch_1.pth')['state_dict']
    for key in ('backbone.networks.0.net.conv1.0.weight', 'backbone.networks.0.net.bn1.running_mean'):
        assert not torch.equal(averaged_weights[key], first_weights[key])
        assert not torch.equal(averaged_weights[key], checkpoint['ema_state_dict'][f'module.{key}'])
    assert run_cli('test', command[1], 'run/epoch_2.pth', '--data', shapes, '--work-dir', 'tested') == 0
    assert read_metrics('tested') == read_metrics('run')

    assert run_cli(*command, '--work-dir', 'resumed', '--resume', 'run/epoch_1.pth', *options) == 0
    assert read_checkpoint('resumed/epoch_2.pth')['ema_state_dict']['steps'] == 6


def test_features_of_averaged_weights_are_not_cached(shapes):
    flags = ['--data', shapes, '--image-size', 96, '--epochs', 1, '--cfg-options', 'model.backbone.frozen=True']
    assert run_cli('train', write_small_preset('accurate.py'), '--work-dir', 'run', *flags) == 0
    assert 'Features were computed 8 times' in read_log('run')  # the training images, without the 3 of validation


def test_a_frozen_model_gives_the_same_detections_with_the_fine_tuning_config(trained_preset_dir, shapes):
    image = shapes / 'images/1-0001.png'
    detector = Detector(write_small_preset('accurate.py'), trained_preset_dir / 'model.safetensors')
    assert detector(image) == Detector(trained_preset_dir)(image) != []


def test_it_resumes_with_larger_batches_too(train_command):
    flags = ['--cfg-options', 'default_hooks.checkpoint.interval=1', 'train_dataloader.batch_size=3']
    assert (
        run_cli(*train_command, 'run', *flags)
        == run_cli(*train_command, 'again', *flags, '--resume', 'run/epoch_1.pth')
        == 0
    )
    assert read_checkpoint(get_last_checkpoint('again'))['optimizer']['state'][0]['step'] == 6


def test_the_baseline_fits_its_anchors_to_the_data_and_keeps_them(shapes):
    config = write_small_preset('accurate_plain.py')
    assert run_cli('train', config, '--data', shapes, '--image-size', 96, '--max-iters', 2, '--work-dir', 'run') == 0
    assert 'The anchors that fit' in read_log('run')
    image = shapes / 'images/1-0001.png'
    assert Detector(config, 'run/model.safetensors')(image) == Detector('run')(image) != []
