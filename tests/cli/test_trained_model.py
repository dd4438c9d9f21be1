"""A work directory or a single checkpoint defines a model, and a config that conflicts with it is rejected."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from ga_plugin import Detector
from ga_plugin.checkpoint.io import get_saved_settings, read_checkpoint
from ga_plugin.checkpoint.saved_settings import format_settings
from ga_plugin.utils.config_tree import get_config_value
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli


@pytest.fixture
def image(shapes):
    return shapes / 'images/1-0001.png'


def write_config(text):
    Path('custom.py').write_text(f"_base_ = '{SMALL_CONFIG}'\n{text}\n")
    return 'custom.py'


def test_every_model_source_gives_the_same_detections(trained_dir, image):
    copied_model = shutil.copy(trained_dir / 'model.safetensors', 'copy.safetensors')
    expected = Detector(SMALL_CONFIG, get_last_checkpoint(trained_dir))(image)
    assert len(expected) > 0
    for model in (trained_dir, get_last_checkpoint(trained_dir), copied_model):
        assert Detector(model)(image) == expected


def test_commands_accept_a_work_dir(trained_dir, image):
    assert run_cli('test', trained_dir, '--work-dir', 'tested') == 0
    assert read_metrics('tested') == read_metrics(trained_dir)
    assert run_cli('predict', trained_dir, image, '--out-dir', 'out') == 0
    assert json.loads(Path('out/predictions.json').read_text())[0]['detections']
    assert run_cli('draw-anchors', 'guided', trained_dir, image, '--out', 'guided.png') == 0
    assert Path('guided.png').exists()


def test_inference_checkpoint_holds_only_weights_and_no_paths(trained_dir, shapes, run_expecting_error):
    model_path = Path(shutil.copy(trained_dir / 'model.safetensors', 'copy.safetensors'))
    weight_bytes = sum(value.nbytes for value in safetensors.torch.load_file(model_path).values())
    assert weight_bytes < model_path.stat().st_size < weight_bytes + 50_000
    assert str(shapes.parent).encode() not in model_path.read_bytes()
    assert 'Name it with --data' in run_expecting_error('test', model_path)
    assert run_cli('test', model_path, '--data', shapes, '--work-dir', 'tested') == 0
    assert read_metrics('tested') == read_metrics(trained_dir)


def test_inference_checkpoint_holds_the_best_epoch(trained_dir, shapes):
    config = write_config("param_scheduler = [dict(type='MultiStepLR', milestones=[1], gamma=1e5)]")
    options = ['train_cfg.max_epochs=2', 'optim_wrapper.optimizer.lr=1e-6', 'model.backbone.norm_eval=True']
    flags = ['--data', shapes, '--work-dir', 'run', '--load-from', trained_dir, '--cfg-options', *options]
    assert run_cli('train', config, *flags) == 0
    best = read_checkpoint('run/model.safetensors')
    assert run_cli('test', 'run/epoch_2.pth', '--work-dir', 'last') == 0
    best_ap = best['meta']['metrics']['coco/bbox_mAP']
    assert best_ap == read_metrics('run')['coco/bbox_mAP'] > read_metrics('last')['coco/bbox_mAP']
    torch.testing.assert_close(best['state_dict'], dict(read_checkpoint('run/epoch_1.pth')['state_dict']))


@pytest.mark.parametrize(
    ('change', 'key'),
    [
        ('roi_head=dict(bbox_head=dict(bbox_coder=dict(target_stds=[1, 1, 1, 1])))', 'bbox_coder.target_stds'),
        ('rpn_head=dict(anchor_generator=dict(octave_base_scale=4))', 'anchor_generator.octave_base_scale'),
        ('rpn_head=dict(sample_spans=[1, 1, 1, 1])', 'rpn_head.sample_spans'),
        ('data_preprocessor=dict(bgr_to_rgb=False)', 'data_preprocessor.bgr_to_rgb'),
        ('neck=dict(norm_cfg=dict(num_groups=4))', 'neck.norm_cfg.num_groups'),
    ],
)
def test_config_that_conflicts_with_the_checkpoint_is_rejected_by_key(
    trained_dir, image, run_expecting_error, change, key
):
    model = write_config(f'model = dict({change})'), get_last_checkpoint(trained_dir)
    assert key in run_expecting_error('test', *model)
    assert key in run_expecting_error('predict', *model, image, '--out-dir', 'out')
    assert key in run_expecting_error('export', *model, '--out', 'model.onnx')
    assert key in run_expecting_error('benchmark', '--model', *model, '--images', image)


def test_override_may_change_test_cfg_but_not_the_bbox_coder(trained_dir, image, run_expecting_error):
    option = 'model.rpn_head.bbox_coder.target_stds=[1,1,1,1]'
    assert 'target_stds' in run_expecting_error('test', trained_dir, '--cfg-options', option)
    assert len(Detector(trained_dir, cfg_options=['model.test_cfg.rcnn.max_per_img=2'])(image)) == 2
    config = write_config('model = dict(test_cfg=dict(rcnn=dict(max_per_img=3)))')
    assert len(Detector(config, get_last_checkpoint(trained_dir))(image)) == 3


def test_trained_image_size_applies_unless_overridden(trained_dir, image):
    config = write_config(
        '_base_.val_dataloader.dataset.pipeline[1].scale = (96, 96)\ntest_dataloader = _base_.val_dataloader'
    )
    assert Detector(config, get_last_checkpoint(trained_dir))(image) == Detector(trained_dir)(image)
    resized_detector = Detector(trained_dir, cfg_options=['val_dataloader.dataset.pipeline.1.scale=(96,96)'])
    assert resized_detector.prepare(image)['inputs'].shape == (3, 96, 96)


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('model.neck', dict(type='os.mkdir', path='executed_marker')),
        ('model.neck', dict(type='untrusted.Neck')),
        ('model.neck', dict(type='untrusted')),
        ('model.neck', dict(type='FPN', _scope_='untrusted')),
        ('model.test_cfg.rcnn', dict(nms=dict(type="open('executed_marker', 'w')"))),
        ('val_dataloader.dataset', dict(pipeline=[dict(type='LoadImageFromFile'), dict(type='untrusted.Transform')])),
    ],
)
def test_saved_settings_build_only_registered_components(
    trained_dir, image, run_expecting_error, monkeypatch, key, value
):
    Path('untrusted.py').write_text("open('executed_marker', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    checkpoint = read_checkpoint(get_last_checkpoint(trained_dir))
    settings = get_saved_settings(checkpoint)
    get_config_value(settings, key).update(value)
    checkpoint['meta']['cfg'] = format_settings(settings)
    torch.save(checkpoint, 'modified.pth')
    assert 'may name only registered' in run_expecting_error('predict', 'modified.pth', image, '--out-dir', 'out')
    assert not Path('executed_marker').exists()


def test_saved_settings_are_never_executed(trained_dir, image):
    checkpoint = read_checkpoint(get_last_checkpoint(trained_dir))
    checkpoint['meta']['cfg'] += (
        "\nx = open('executed_marker', 'w')\ncustom_imports = dict(imports=['no_such_module'])\n"
    )
    torch.save(checkpoint, 'modified.pth')
    assert Detector('modified.pth')(image) == Detector(trained_dir)(image)
    assert not Path('executed_marker').exists()


def test_invalid_model_path_is_reported(run_expecting_error, image):
    Path('empty').mkdir()
    assert 'not the work directory of a trained model' in run_expecting_error('test', 'empty')
    assert 'is a config' in run_expecting_error('test', SMALL_CONFIG)
    assert "no checkpoint or run directory 'gone'" in run_expecting_error('predict', 'gone', image, '--out-dir', 'out')
