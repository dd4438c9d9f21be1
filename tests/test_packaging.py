import json
import os
import subprocess
import sys
from pathlib import Path

import mmdet
import pytest

import ga_plugin
from ga_plugin.checkpoint.io import read_checkpoint
from tests.cli.commands import run_cli

pytestmark = pytest.mark.trains
REPOSITORY_ROOT = Path(ga_plugin.__file__).parent.parent


def test_wheel_trains_a_packaged_config_outside_the_checkout(tmp_path):
    pip_arguments = [
        'install',
        '--quiet',
        '--no-deps',
        '--no-index',
        '--no-build-isolation',
        '--target',
        'site',
        REPOSITORY_ROOT,
    ]
    subprocess.run([sys.executable, '-m', 'pip', *pip_arguments], check=True)
    environment = {**os.environ, 'PYTHONPATH': str(tmp_path / 'site')}
    command = ['site/bin/ga-plugin', 'train', 'demo.py', '--max-iters', '2', '--work-dir', 'run']
    config_path = Path('site/ga_plugin/configs/demo.py')
    config_path.write_text(config_path.read_text() + "experiment_name = 'from the wheel'\n")
    subprocess.run([sys.executable, *command], env=environment, check=True)
    assert 'from the wheel' in Path('run/demo.py').read_text()
    assert 'coco/bbox_mAP' in json.loads(Path('run/metrics.json').read_text())
    assert 'Missed objects' in Path('run/report.html').read_text('utf-8')


def test_mmdet_train_script_runs_a_packaged_config_and_writes_a_loadable_checkpoint():
    script = Path(mmdet.__file__).parent / '.mim/tools/train.py'
    options = ['train_cfg.max_epochs=1', 'train_dataloader.dataset.num_images=8', 'val_dataloader.dataset.num_images=2']
    options += ['default_hooks.checkpoint.type=CheckpointHook']  # which pickles the log
    # With the version of the oldest supported PyTorch, whose optimizers reject fused=True on a CPU.
    launcher = f"import runpy, torch; torch.__version__ = '2.1.0'; runpy.run_path({str(script)!r}, run_name='__main__')"
    command = [sys.executable, '-c', launcher, REPOSITORY_ROOT / 'configs/demo.py', '--cfg-options', *options]
    environment = {**os.environ, 'CUDA_VISIBLE_DEVICES': ''}
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    assert 'proposal/AR@300' in process.stdout
    assert not read_checkpoint('work_dirs/demo/epoch_1.pth')['optimizer']['param_groups'][0]['fused']
    assert run_cli('test', 'work_dirs/demo') == 0
    assert run_cli('train', 'work_dirs/demo/demo.py', '--resume') == 0
