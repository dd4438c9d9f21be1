"""mmengine's visualization backends and its early stopping, configured as MMDetection's users do."""

import json
from pathlib import Path

import pytest

from tests.builders import SMALL_CONFIG
from tests.cli.commands import read_metrics, run_cli


def train_with_backend(shapes, backend, *flags):
    Path('tracked.py').write_text(f'_base_ = {SMALL_CONFIG!r}\nvisualizer = dict(vis_backends=[{backend!r}])\n')
    return run_cli('train', 'tracked.py', '--data', shapes, '--work-dir', 'run', '--epochs', 1, *flags)


def read_last_scalars():
    (path,) = Path('run').glob('*/vis_data/scalars.json')
    return json.loads(path.read_text().splitlines()[-1])


def test_tensorboard_has_the_metrics(shapes):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert train_with_backend(shapes, dict(type='TensorboardVisBackend')) == 0
    (event_path,) = Path('run').glob('*/vis_data/events.out.*')
    (event,) = EventAccumulator(str(event_path)).Reload().Scalars('proposal/AR@300')
    assert event.value == pytest.approx(read_last_scalars()['proposal/AR@300'])


def test_mlflow_has_the_metrics_and_a_failed_run_does_not_stay_active(shapes, monkeypatch):
    monkeypatch.setenv('MLFLOW_DISABLE_TELEMETRY', 'true')
    for name in ('MLFLOW_TRACKING_URI', 'MLFLOW_EXPERIMENT_ID'):  # MLflow sets them
        monkeypatch.setenv(name, '')
    import mlflow

    assert train_with_backend(shapes, dict(type='MLflowVisBackend')) == 0
    recall = read_last_scalars()['proposal/AR@300']
    (database_path,) = Path('run').absolute().glob('*/vis_data/mlflow.db')
    backend = dict(type='MLflowVisBackend', tracking_uri=f'sqlite:///{database_path}', exp_name='ga-plugin')
    assert train_with_backend(shapes, backend, '--cfg-options', 'optim_wrapper.optimizer.betas=[2,2]') == 1
    assert mlflow.active_run() is None
    _, run = mlflow.MlflowClient().search_runs(['1'])
    assert run.data.metrics['proposal/AR_at_300'] == recall == read_metrics('run')['proposal/AR@300']
    assert run.info.status == 'FINISHED'
    assert not Path('mlruns').exists()


def test_wandb_has_the_metrics_offline(shapes, monkeypatch):
    monkeypatch.setenv('WANDB_ERROR_REPORTING', 'false')
    for name in ('CACHE', 'CONFIG', 'DATA'):
        monkeypatch.setenv(f'WANDB_{name}_DIR', str(Path('wandb_home').absolute()))
    import wandb

    assert train_with_backend(shapes, dict(type='WandbVisBackend', init_kwargs=dict(mode='offline'))) == 0
    assert wandb.run is None
    wandb.teardown()
    (run_path,) = Path('run').glob('*/vis_data/wandb/offline-run-*/*.wandb')
    assert b'AR@300' in run_path.read_bytes()
    assert 'proposal/AR@300' in read_last_scalars()


def test_early_stopping_ends_the_run_and_keeps_its_outputs(shapes, capsys):
    hook = dict(type='EarlyStoppingHook', monitor='coco/bbox_mAP', patience=1, min_delta=2.0)
    options = [f'default_hooks.early_stopping.{name}={value}' for name, value in hook.items()]
    assert run_cli('train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--cfg-options', *options) == 0
    out = capsys.readouterr().out
    assert 'Step 4 of 8' in out
    assert 'Step 6 of 8' not in out
    assert all(Path('run', name).is_file() for name in ('model.safetensors', 'metrics.json', 'report.html'))
