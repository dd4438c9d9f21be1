"""`train_detector`, and what a `Detector` does beyond single images."""

import gc
import json
import multiprocessing
import random
import shutil
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

from ga_plugin import Detector, train_detector
from ga_plugin.checkpoint.io import get_saved_settings, read_checkpoint
from tests.builders import SMALL_CONFIG
from tests.cli.commands import read_metrics, run_cli
from tests.videos import make_frames, read_video, write_video


def capture_process_state():
    gc.collect()
    return dict(
        instances=[list(manager._instance_dict) for manager in (MMLogger, MessageHub, Visualizer, DefaultScope)],
        generators=(random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()),
        settings=(cv2.getNumThreads(), multiprocessing.get_start_method(allow_none=True)),
        runner_count=sum(issubclass(type(value), Runner) for value in gc.get_objects()),
        open_files={file.path for file in psutil.Process().open_files()},
        child_count=len(psutil.Process().children()),
    )


def test_training_equals_the_command_whatever_the_val_interval_and_leaves_no_state(shapes):
    flags = ['--data', shapes, '--epochs', 2, '--seed', 3, '--num-proposals', 50]
    assert run_cli('train', SMALL_CONFIG, *flags, '--work-dir', 'command') == 0
    state = capture_process_state()
    options = {'train_cfg.val_interval': 2, 'val_dataloader.num_workers': 1}
    detector = train_detector(
        SMALL_CONFIG, data=shapes, work_dir='run', epochs=2, seed=3, num_proposals=50, cfg_options=options
    )
    assert detector.evaluate(shapes) == read_metrics('run')
    assert capture_process_state() == state
    assert not Path('work_dirs').exists()
    expected, actual = (read_checkpoint(f'{name}/epoch_2.pth')['state_dict'] for name in ('command', 'run'))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(epochs='3'), 'epochs must be an integer'),
        (dict(epochs=1, max_iters=1), 'Give one'),
        (dict(cfg_options='a=1'), 'not the string'),
        (dict(cfg_options={'train_cfg.max_epoch': 1}), 'max_epochs'),
    ],
)
def test_invalid_arguments_are_rejected(shapes, arguments, message):
    with pytest.raises(ValueError, match=message):
        train_detector(SMALL_CONFIG, data=shapes, work_dir='run', **arguments)


def test_a_detector_evaluates_its_own_weights_after_its_run_directory_is_reused(trained_dir, shapes):
    shutil.copytree(trained_dir, 'run')
    first = Detector('run')
    train_detector(load_from='run', data=shapes, work_dir='run', max_iters=2)
    assert first.evaluate(shapes) == pytest.approx(read_metrics(trained_dir))
    assert read_metrics('run') != pytest.approx(read_metrics(trained_dir))


@pytest.mark.parametrize('fixture_name', ['trained_dir', 'trained_preset_dir'])
def test_load_from_without_a_config_continues_the_model(fixture_name, shapes, request):
    model_path = shutil.copy(request.getfixturevalue(fixture_name) / 'model.safetensors', 'first.safetensors')
    flags = ['--data', shapes, '--max-iters', 2, '--cfg-options', 'optim_wrapper.optimizer.lr=1e-9']
    assert run_cli('train', '--load-from', model_path, '--work-dir', 'run', *flags) == 0
    expected, actual = (get_saved_settings(read_checkpoint(path)) for path in (model_path, 'run/model.safetensors'))
    assert actual['val_dataloader'] == expected['val_dataloader']
    assert actual['model']['rpn_head'] == expected['model']['rpn_head']
    if fixture_name == 'trained_preset_dir':  # The other model updates its batch statistics.
        assert get_saved_settings(read_checkpoint('run/iter_2.pth'))['train_dataloader']['batch_size'] == 1  # frozen
        image_path = shapes / 'images/1-0001.png'
        np.testing.assert_allclose(
            Detector('run')(image_path).boxes[:3], Detector(model_path)(image_path).boxes[:3], atol=0.1
        )


def test_detections_take_masks_and_indices(trained_dir, shapes):
    detections = Detector(trained_dir)(shapes / 'images/1-0001.png')
    mask = detections.labels == detections.labels[0]
    assert 0 < mask.sum() < len(mask)
    expected = [detection for detection in detections if detection.label == detections[0].label]
    for index in (mask, mask.tolist(), torch.from_numpy(mask), np.flatnonzero(mask)):
        assert detections[index] == expected
    assert detections[:2].boxes.shape == (2, 4)
    assert detections[np.int64(-1)] == list(detections)[-1]
    assert detections[detections.scores > 1][[]].draw().size == detections.draw().size
    with pytest.raises(ValueError, match='one per detection'):
        detections[mask[1:]]


def test_a_directory_gives_the_records_of_predict_lazily_with_a_frame_stride(trained_dir, shapes):
    shutil.copytree(shapes / 'images', 'inputs/stills')
    write_video('inputs/clip.mp4', make_frames(10), rate=10)
    Path('inputs/notes.txt').touch()
    assert run_cli('predict', trained_dir, 'inputs', '--out-dir', 'out', '--frame-stride', 4, '--batch-size', 1) == 0
    records = json.loads(Path('out/predictions.json').read_text())
    assert [(record['frame'], record['time']) for record in records[:3]] == [(0, 0), (4, 0.4), (8, 0.8)]
    assert read_video('out/drawn/clip.mp4')[0] == pytest.approx([0, 0.4, 0.8])

    detector = Detector(trained_dir)
    results = list(detector('inputs', frame_stride=4))
    assert [(result.file, result.frame) for result in results] == [
        (record['file'], record.get('frame')) for record in records
    ]
    record = json.loads(results[-1].to_json())
    assert record.keys() == records[-1].keys()
    assert record['detections'][0]['bbox'] == pytest.approx(records[-1]['detections'][0]['bbox'], abs=0.02)
    assert [result.frame for result in detector('inputs/clip.mp4')] == list(range(10))

    Path('inputs/stills/z.png').write_bytes(b'corrupt')
    iterator = detector('inputs')
    assert next(iterator).time == 0
    with pytest.raises(ValueError, match=r'z\.png'):
        list(iterator)
    with pytest.raises(ValueError, match='frame_stride must be'):
        detector('inputs', frame_stride=0)
