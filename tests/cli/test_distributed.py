import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from ga_plugin.config.loading import get_packaged_config_root
from tests.builders import SMALL_CONFIG, SMALL_PRESET
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli
from tests.cli.processes import start_process


def find_free_port():
    with socket.create_server(('127.0.0.1', 0)) as server:
        return str(server.getsockname()[1])


def launch_script(script, *arguments, stdout=None, cwd=None, **extra_environment):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ['PATH']])
    environment = {
        **os.environ,
        'PATH': search_path,
        'PORT': find_free_port(),
        'CUDA_VISIBLE_DEVICES': '',
        **extra_environment,
    }
    command = [get_packaged_config_root().parent / 'tools' / script, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, cwd=cwd, stdout=stdout, stderr=stdout and subprocess.STDOUT, text=True
    )


def train_on_two_ranks(*arguments):
    """Set torchrun's environment variables on two forked processes, which saves the import time of `dist_train.sh`."""
    shared_environment = dict(MASTER_ADDR='127.0.0.1', MASTER_PORT=find_free_port(), CUDA_VISIBLE_DEVICES='')
    shared_environment.update(WORLD_SIZE='2', LOCAL_WORLD_SIZE='2')
    with ThreadPoolExecutor() as executor, ExitStack() as stack:
        ranks = []
        for rank in ('0', '1'):
            environment = dict(shared_environment, RANK=rank, LOCAL_RANK=rank)
            context = start_process('train', *arguments, '--launcher', 'pytorch', extra_environment=environment)
            process, output = stack.enter_context(context)
            ranks.append((process, executor.submit(output.read)))
        for process, output_future in ranks:
            process.join(timeout=240)
            if process.is_alive():
                pytest.fail('A rank did not exit within 240 s.')
            text = output_future.result()
            assert process.exitcode == 0, text


@pytest.fixture
def _write_sparse_dataset(shapes):
    shutil.copytree(shapes, 'data')
    dataset = json.loads(Path('data/train.json').read_text())
    # Keep the annotations of one image, so that only one rank gets gt bboxes.
    dataset['annotations'] = [annotation for annotation in dataset['annotations'] if annotation['image_id'] == 1]
    Path('data/train.json').write_text(json.dumps(dataset))


@pytest.mark.usefixtures('_write_sparse_dataset')
def test_two_processes_train_a_preset_with_a_shared_cache():
    flags = ['--data', 'data', '--work-dir', 'two', '--epochs', 2, '--image-size', 96]
    train_on_two_ranks(SMALL_PRESET, *flags)
    assert run_cli('test', 'two', '--work-dir', 'one') == 0
    assert read_metrics('one') == pytest.approx(read_metrics('two'), abs=1e-3)
    assert len(list(Path('cache/features').iterdir())) >= 8


@pytest.mark.usefixtures('_write_sparse_dataset')
def test_two_processes_train_with_empty_batches_and_match_single_process_metrics(trained_dir):
    flags = ['--data', 'data', '--work-dir', 'two', '--max-iters', '3', '--cfg-options']
    options = [
        f'load_from={get_last_checkpoint(trained_dir)}',
        'optim_wrapper.optimizer.lr=1e-5',
        'model.backbone.norm_eval=True',
    ]
    train_on_two_ranks(SMALL_CONFIG, *flags, *options)
    # Two nodes with one process each, and no shared working directory.
    flags = [get_last_checkpoint('two'), 1, '--data', Path('data').absolute(), '--work-dir', 'nodes']
    port = find_free_port()
    Path('second_node').mkdir()
    nodes = [
        launch_script('dist_test.sh', SMALL_CONFIG, *flags, NNODES='2', NODE_RANK=rank, PORT=port, cwd=cwd)
        for rank, cwd in (('0', '.'), ('1', 'second_node'))
    ]
    assert [node.wait(timeout=240) for node in nodes] == [0, 0]

    # There are three validation images, so the sampler pads one rank with a duplicate.
    assert run_cli('test', SMALL_CONFIG, get_last_checkpoint('two'), '--data', 'data', '--work-dir', 'one') == 0
    assert read_metrics('two') == pytest.approx(read_metrics('one'), abs=1e-6)
    assert read_metrics('nodes') == pytest.approx(read_metrics('one'), abs=1e-6)
    assert read_metrics('two')['coco/bbox_mAP'] > 0


def test_sigterm_on_rank_1_saves_a_checkpoint_on_rank_0():
    options = ['train_cfg.max_epochs=999', 'default_hooks.logger.interval=1', 'default_hooks.checkpoint.interval=999']
    flags = ['--work-dir', 'run', '--verbose', '--cfg-options', *options, 'train_cfg.val_interval=999']
    with launch_script('dist_train.sh', SMALL_CONFIG, 2, *flags, stdout=subprocess.PIPE) as launcher:
        next(line for line in launcher.stdout if '(train)' in line)
        processes = psutil.Process(launcher.pid).children(recursive=True)
        next(process for process in processes if process.environ().get('RANK') == '1').send_signal(signal.SIGTERM)
        (message,) = [line for line in launcher.stdout if 'and saved' in line]
    assert str(get_last_checkpoint('run')) in message
    assert get_last_checkpoint('run').exists()


def test_pytorch_launcher_requires_torchrun(run_expecting_error):
    assert 'needs torchrun' in run_expecting_error('train', SMALL_CONFIG, '--launcher', 'pytorch')
