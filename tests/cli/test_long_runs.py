"""A run can be resumed after a signal, a full disk or divergence."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli
from tests.cli.processes import start_process


@pytest.fixture
def command(shapes):
    """Three epochs of four steps."""
    options = ['train_cfg.max_epochs=3', 'train_dataloader.batch_size=2', 'default_hooks.logger.interval=1']
    return ['train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--cfg-options', *options]


def load_last_checkpoint(work_dir='run'):
    return torch.load(get_last_checkpoint(work_dir), weights_only=True)


def assert_resumes_to_the_end(command, steps=12):
    assert run_cli(*command, '--resume') == 0
    checkpoint = load_last_checkpoint()
    assert checkpoint['meta']['iter'] == checkpoint['optimizer']['state'][0]['step'] == steps
    assert checkpoint['param_schedulers'][-1]['last_step'] in (steps - 1, steps)
    assert 'coco/bbox_mAP' in read_metrics('run')


@pytest.mark.parametrize(
    ('signum', 'flags'), [(signal.SIGINT, []), (signal.SIGTERM, ['--max-iters', '12']), (signal.SIGKILL, [])]
)
def test_a_run_resumes_after_a_signal_to_its_process_group(command, signum, flags):
    with start_process(*command, 'train_dataloader.num_workers=1', '--verbose', *flags) as (process, output):
        for _ in range(5):
            next(line for line in output if '(train)' in line)
        os.killpg(process.pid, signum)
        remaining_output = output.read()
    if signum == signal.SIGKILL:
        assert process.exitcode == -signum, remaining_output
    else:
        assert process.exitcode == 128 + signum, remaining_output
        assert load_last_checkpoint()['meta']['iter'] >= 5
        assert f'saved {get_last_checkpoint("run")}' in remaining_output
    assert_resumes_to_the_end([*command, *flags])


@pytest.mark.parametrize('failing_filename', ['epoch_2.pth', 'last_checkpoint'])
def test_a_full_disk_leaves_the_last_complete_checkpoint(command, run_expecting_error, monkeypatch, failing_filename):
    def fsync(_):
        if list(Path('run').glob(f'{failing_filename}.*')) and Path('run/last_checkpoint').exists():
            raise OSError(errno.ENOSPC, 'No space left on device')

    command = [*command, 'default_hooks.checkpoint.max_keep_ckpts=1']
    with monkeypatch.context() as patch:
        patch.setattr(os, 'fsync', fsync)
        assert f"No space left on device: '{Path('run', failing_filename).absolute()}'" in run_expecting_error(*command)
    assert load_last_checkpoint()['meta']['iter'] == 4
    assert_resumes_to_the_end(command)
    assert [path.name for path in Path('run').glob('*.pth*')] == ['epoch_3.pth']


def test_resuming_a_copied_work_dir_does_not_modify_the_original(command):
    assert run_cli(*command, 'default_hooks.checkpoint.save_best=auto') == 0
    Path('run/last_checkpoint').write_text(str(Path('run/epoch_2.pth').absolute()))
    original = {path: path.read_bytes() for path in Path('run').glob('*.pth')}
    shutil.copytree('run', 'copy')
    assert run_cli(*command, 'default_hooks.checkpoint.save_best=auto', '--work-dir', 'copy', '--resume') == 0
    assert {path: path.read_bytes() for path in Path('run').glob('*.pth')} == original
    assert load_last_checkpoint('copy')['meta']['epoch'] == 3


def test_a_finished_cosine_is_not_resumed_at_a_rate_of_zero(trained_dir, shapes, run_expecting_error):
    flags = ['--data', shapes, '--max-iters', 200, '--resume', get_last_checkpoint(trained_dir)]
    assert 'schedule of 80 steps, but this run has 200' in run_expecting_error('train', SMALL_CONFIG, *flags)


def test_a_step_schedule_with_a_capped_warmup_can_be_extended(command, run_expecting_error):
    warmup = "dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=500)"
    Path('custom.py').write_text(f"_base_ = '{SMALL_CONFIG}'\nparam_scheduler = [{warmup}]\n")
    command = ['train', 'custom.py', *command[2:], 'train_dataloader.batch_size=1', 'train_cfg.val_interval=9']
    assert run_cli(*command) == 0
    assert load_last_checkpoint()['param_schedulers'][0]['end'] == 2  # of 24 iterations
    assert 'param_scheduler.0.end=2, not 9' in run_expecting_error(*command, 'param_scheduler.0.end=9', '--resume')
    assert run_cli(*command, 'train_cfg.max_epochs=4', '--resume') == 0  # whose cap is 3 iterations
    assert load_last_checkpoint()['meta']['iter'] == 32


def test_a_config_in_the_work_dir_is_not_overwritten(shapes):
    text = f"# custom\n_base_ = '{SMALL_CONFIG}'\n"
    Path('custom.py').write_text(text)
    assert run_cli('train', 'custom.py', '--data', shapes, '--work-dir', '.', '--max-iters', 1) == 0
    assert Path('custom.py').read_text() == text


def test_a_diverged_run_names_its_loss_and_keeps_the_last_good_checkpoint(command, run_expecting_error):
    scheduler_setting = "param_scheduler=[dict(type='MultiStepLR', milestones=[1], gamma=1e30)]"
    Path('custom.py').write_text(f"_base_ = '{SMALL_CONFIG}'\n{scheduler_setting}\n")
    line = run_expecting_error('train', 'custom.py', *command[2:])
    assert all(substring in line for substring in ('loss_', 'learning rate', 'epoch_1.pth'))
    assert all(weights.isfinite().all() for weights in load_last_checkpoint()['state_dict'].values())


class PicklePayload:
    def __reduce__(self):
        return os.mkdir, ('payload_executed',)


@pytest.mark.parametrize(
    ('setting', 'flags', 'expected_exit_code'),
    [
        ('', ['--resume', 'code.pth'], 1),  # no optimizer state
        ("load_from = 'code.pth'", [], 1),  # no backbone weights
        ("model = dict(backbone=dict(init_cfg=dict(_delete_=True, type='Pretrained', checkpoint='code.pth')))", [], 0),
    ],
)
def test_no_way_to_load_a_checkpoint_runs_its_code(command, setting, flags, expected_exit_code, monkeypatch, capsys):
    Path('custom.py').write_text(f"_base_ = '{SMALL_CONFIG}'\n{setting}\n")
    monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')  # the usual advice to MMDetection's users
    torch.save(dict(state_dict={}, meta=PicklePayload()), 'code.pth')
    assert run_cli('train', 'custom.py', *command[2:], *flags, '--max-iters', 1) == expected_exit_code
    if expected_exit_code:
        assert 'error: code.pth' in capsys.readouterr().err
    assert not Path('payload_executed').exists()


def test_a_config_inside_a_checkpoint_is_not_run(trained_dir, shapes):
    checkpoint = load_last_checkpoint(trained_dir)
    checkpoint['meta']['config'] = "open('payload_executed', 'w').close()"
    torch.save(checkpoint, 'text.pth')
    assert run_cli('train', SMALL_CONFIG, '--data', shapes, '--max-iters', 80, '--resume', 'text.pth') == 0
    assert not Path('payload_executed').exists()
