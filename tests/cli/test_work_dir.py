"""The files of a run are never overwritten by another run or command."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from ga_plugin import Detector
from ga_plugin.checkpoint.io import read_checkpoint
from ga_plugin.checkpoint.work_dir import lock_work_dir
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli


@pytest.fixture
def command(shapes):
    return ['train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--cfg-options', 'train_cfg.max_epochs=2']


@pytest.fixture
def copied_run(trained_dir):
    """A copy of the trained run in the test's directory."""
    return Path(shutil.copytree(trained_dir, 'run'))


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir() if path.is_file()}


def test_a_moved_run_uses_its_own_model_when_another_run_reuses_its_path(command, shapes):
    assert run_cli(*command) == 0
    assert get_last_checkpoint('run') == Path('run/epoch_2.pth').absolute()  # for "$(cat run/last_checkpoint)"
    Path('run').rename('moved')
    assert run_cli(*command, '--seed', 1) == 0
    other_files = read_files('run')
    Path('moved/model.safetensors').unlink()  # as in a work directory of format 1

    image = shapes / 'images/1-0001.png'
    assert Detector('moved')(image) == Detector('moved/epoch_2.pth')(image) != Detector('run')(image)
    weights = read_checkpoint('moved/epoch_2.pth')['state_dict']
    assert run_cli(*command, '--work-dir', 'moved', '--resume') == 0
    torch.testing.assert_close(read_checkpoint('moved/model.safetensors')['state_dict'], dict(weights))
    assert read_files('run') == other_files


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('optim_wrapper.optimizer.lr=0.5', 'optim_wrapper.optimizer.lr=0.002, not 0.5'),
        ('auto_scale_lr.base_batch_size=1', 'learning rate of 0.002'),
        ('train_dataloader.dataset.pipeline.2.scale=(96,96)', 'pipeline.2.scale=(192, 192)'),
        ('model.rpn_head.bbox_coder.target_stds=[1,1,1,1]', 'target_stds'),
    ],
)
def test_a_resume_with_other_settings_is_rejected_and_changes_nothing(
    copied_run, shapes, run_expecting_error, option, message
):
    original_files = read_files('run')
    flags = ['--data', shapes, '--work-dir', 'run', '--max-iters', 80, '--resume', '--cfg-options', option]
    assert message in run_expecting_error('train', SMALL_CONFIG, *flags)
    assert read_files('run') == original_files


def test_testing_does_not_modify_the_files_of_the_run(copied_run, shapes):
    original_files = read_files('run')
    flags = ['--data', shapes, '--val-ann', 'train.json', '--work-dir', 'run']
    assert run_cli('test', 'run', *flags) == run_cli('test', SMALL_CONFIG, get_last_checkpoint('run'), *flags) == 0
    assert run_cli('test', 'run/small.py', 'run/model.safetensors') == 0
    assert read_files('run') == original_files
    assert any(read_metrics(path.parent) != read_metrics('run') for path in copied_run.glob('*/metrics.json'))


def test_a_new_run_archives_the_previous_run(copied_run, trained_dir, command, shapes):
    original_files = read_files('run')
    assert run_cli(*command) == 0
    archived = read_files('run/earlier_1')
    assert archived.keys() == original_files.keys() - {'.lock'}
    assert all(archived[name] == original_files[name] for name in archived.keys() - {'last_checkpoint'})
    assert (
        get_last_checkpoint('run/earlier_1') == Path('run/earlier_1', get_last_checkpoint(trained_dir).name).absolute()
    )
    assert get_last_checkpoint('run') == Path('run/epoch_2.pth').absolute()
    image = shapes / 'images/1-0001.png'
    assert Detector('run/earlier_1')(image) == Detector(trained_dir)(image) != Detector('run')(image)


@pytest.mark.parametrize('flag', ['--load-from', '--resume'])
def test_a_new_run_starts_from_a_checkpoint_in_its_own_work_dir(command, flag):
    assert run_cli(*command) == 0
    shutil.copy('run/epoch_1.pth', 'run/pretrained.pth')
    original_files = read_files('run')
    assert run_cli(*command, flag, 'run/epoch_1.pth') == 0
    for name in ('epoch_1.pth', 'epoch_2.pth', 'model.safetensors'):
        assert read_files('run/earlier_1')[name] == original_files[name]
    assert read_files('run')['pretrained.pth'] == original_files['pretrained.pth']
    assert read_checkpoint(get_last_checkpoint('run'))['meta']['epoch'] == 2


def test_checkpoints_in_out_dir_are_archived_by_their_own_work_dir_only(command, run_expecting_error):
    command = [*command, 'train_cfg.max_epochs=1', 'default_hooks.checkpoint.out_dir=out']
    assert run_cli(*command) == 0
    original_files = read_files('out/run')
    assert 'different default_hooks.checkpoint.out_dir' in run_expecting_error(*command, '--work-dir', 'other/run')
    assert run_cli(*command, '--seed', 1) == 0
    assert (
        read_files('run/earlier_1')['epoch_1.pth']
        == original_files['epoch_1.pth']
        != read_files('out/run')['epoch_1.pth']
    )


def test_a_new_run_that_fails_before_its_first_result_changes_nothing(copied_run, command, run_expecting_error):
    original_files = read_files('run')
    assert 'learning rate' in run_expecting_error(*command, 'optim_wrapper.optimizer.lr=1e30')
    assert read_files('run') == original_files


def test_metrics_describe_the_best_model_and_a_sweep_reports_the_last(trained_dir, shapes, capsys):
    # The first epoch barely changes the trained weights, and the second one degrades them.
    Path('degrade.py').write_text(
        f"_base_ = '{SMALL_CONFIG}'\n"
        'optim_wrapper = dict(optimizer=dict(lr=1e-6))\n'
        "param_scheduler = [dict(type='MultiStepLR', milestones=[1], gamma=3e4)]\n"
        'train_cfg = dict(max_epochs=2)\n'
    )
    flags = ['--data', shapes, '--load-from', trained_dir]
    assert run_cli('sweep', 'degrade.py', *flags, '--seeds', 0, '--work-dir', 'sweep') == 0
    (work_dir,) = Path('sweep/runs').iterdir()
    (result_file,) = Path('sweep/results').iterdir()
    assert run_cli('test', work_dir, '--work-dir', 'best') == 0
    best_ap = read_metrics('best')['coco/bbox_mAP']
    assert read_metrics(work_dir)['coco/bbox_mAP'] == best_ap
    assert json.loads(result_file.read_text())['metrics']['coco/bbox_mAP'] < best_ap / 2

    capsys.readouterr()
    assert (
        run_cli('train', 'degrade.py', *flags, '--work-dir', work_dir, '--resume') == 0
    )  # evaluates the last epoch again
    table = capsys.readouterr().out.partition('model.safetensors, from step 2 of 4:')[2]
    assert table.split()[:2] == ['coco/bbox_mAP', f'{best_ap:.3f}']
    assert read_metrics(work_dir)['coco/bbox_mAP'] == best_ap


def test_a_work_dir_is_locked_during_a_run(command, run_expecting_error):
    with lock_work_dir(Path('run')):
        assert 'Another run is training' in run_expecting_error(*command)
    assert not list(Path('run').glob('*.pth'))


def test_the_best_checkpoint_is_kept_until_the_next_one_is_written(command, run_expecting_error, monkeypatch):
    def fsync(_):
        if list(Path('run').glob('best*epoch_2.pth.*')):
            raise OSError(errno.ENOSPC, 'No space left on device')

    monkeypatch.setattr(os, 'fsync', fsync)
    Path('custom.py').write_text(
        f"_base_ = '{SMALL_CONFIG}'\n"
        "default_hooks = dict(checkpoint=dict(save_best='proposal/AR@1000', rule='greater'))\n"
        "param_scheduler = [dict(type='MultiStepLR', milestones=[1], gamma=2)]\n"
    )
    assert 'No space left' in run_expecting_error('train', 'custom.py', *command[2:], 'train_dataloader.batch_size=1')
    (best,) = Path('run').glob('best*')
    assert read_checkpoint(best)['meta']['epoch'] == 1


def test_runs_that_start_in_the_same_second_have_their_own_logs(trained_dir, monkeypatch, capsys):
    monkeypatch.setattr('mmengine.runner.runner.time.strftime', lambda *_: '20270101_000000')
    assert run_cli('test', trained_dir, '--work-dir', 'first', '--verbose') == 0
    capsys.readouterr()
    assert run_cli('test', trained_dir, '--work-dir', 'second') == 0
    assert 'Epoch(test)' not in capsys.readouterr().out
    for name in ('first', 'second'):
        assert Path(name, '20270101_000000/20270101_000000.log').read_text().count('Loaded ') == 1
