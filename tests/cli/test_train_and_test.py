import json
import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ga_plugin import read_proposals
from tests.builders import MMDET_CONFIGS, SMALL_CONFIG
from tests.cli.commands import SMALL_IMAGE_OPTIONS, get_last_checkpoint, read_metrics, run_cli


def test_training_learns_and_writes_flat_metrics(trained_dir):
    metrics = read_metrics(trained_dir)
    assert metrics['coco/bbox_mAP_50'] > 0.1
    assert 0.2 < metrics['proposal/AR@100'] <= metrics['proposal/AR@300'] <= metrics['proposal/AR@1000']
    assert 0 < metrics['proposal/kept'] <= 0.1


def test_testing_repeats_the_metrics_and_pycocotools_agrees_with_its_results(trained_dir, shapes):
    flags = ['--data', shapes, '--work-dir', 'run', '--out', 'out/detections.json', '--show-dir', 'drawn']
    flags += ['--save-proposals', 'proposals.npz']
    assert run_cli('test', SMALL_CONFIG, get_last_checkpoint(trained_dir), *flags) == 0
    assert read_metrics('run') == read_metrics(trained_dir)
    assert len(list(Path('drawn').glob('*.png'))) == 3

    coco_gt = COCO(shapes / 'val.json')
    evaluator = COCOeval(coco_gt, coco_gt.loadRes('out/detections.json'), 'bbox')
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert read_metrics('run')['coco/bbox_mAP'] == pytest.approx(evaluator.stats[0])

    rows = [
        [image.image_id, x1, y1, x2 - x1, y2 - y1, score, 1]
        for image in read_proposals('proposals.npz')
        for x1, y1, x2, y2, score in image.proposals.tolist()
    ]
    evaluator = COCOeval(coco_gt, coco_gt.loadRes(np.array(rows)), 'bbox')
    evaluator.params.useCats = False
    evaluator.evaluate()
    evaluator.accumulate()
    assert read_metrics('run')['proposal/AR@100'] == pytest.approx(evaluator.eval['recall'][:, 0, 0, -1].mean())


def test_results_never_replace_an_annotation_file(trained_dir, shapes, run_expecting_error):
    flags = ['--data', shapes, '--out', shapes / 'train.json']
    assert 'would overwrite' in run_expecting_error('test', SMALL_CONFIG, get_last_checkpoint(trained_dir), *flags)


def test_training_logs_the_mask_and_draws_curves(trained_dir):
    logged = json.loads(next(trained_dir.glob('*/vis_data/scalars.json')).read_text().splitlines()[0])
    assert 0 < logged['kept'] <= 0.1 < logged['centres_covered'] <= 1
    assert Image.open(trained_dir / 'curves.png').width > 1000  # three panels


def test_tensorboard_works_by_config(shapes):
    option = 'visualizer.vis_backends.0.type=TensorboardVisBackend'
    assert (
        run_cli('train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--max-iters', 2, '--cfg-options', option)
        == 0
    )
    events = EventAccumulator(str(next(Path('run').glob('*/vis_data')))).Reload()
    assert {'loss_rpn_loc', 'centres_covered', 'proposal/AR@300'} <= set(events.Tags()['scalars'])


def test_the_inference_api_of_mmdetection_opens_a_run(trained_dir, shapes):
    model = init_detector(str(trained_dir / 'small.py'), str(get_last_checkpoint(trained_dir)), device='cpu')
    assert model.dataset_meta['classes'] == ('rectangle', 'ellipse', 'triangle')
    assert len(inference_detector(model, str(shapes / 'images/1-0001.png')).pred_instances) > 0


@pytest.mark.parametrize(
    'name', ['compact/ga-rpn_r18_fpn.py', 'compact/rpn_r18_fpn.py', 'compact/faster-rcnn_r18_fpn.py']
)
def test_the_other_compact_models_report_recall(name, shapes):
    assert (
        run_cli(
            'train',
            name,
            '--data',
            shapes,
            '--work-dir',
            'run',
            '--max-iters',
            2,
            '--cfg-options',
            *SMALL_IMAGE_OPTIONS,
        )
        == 0
    )
    metrics = read_metrics('run')
    assert metrics['proposal/AR@1000'] > 0
    assert ('proposal/kept' in metrics, 'coco/bbox_mAP' in metrics) == ('ga-' in name, 'rcnn' in name)


def test_an_mmdet_config_with_the_guided_head_takes_data(shapes):
    Path('custom.py').write_text(
        f"_base_ = '{MMDET_CONFIGS}/faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'\n"
        "custom_imports = dict(imports=['ga_plugin'])\n"
        "model = dict(rpn_head=dict(_delete_=True, type='ga_plugin.GuidedAnchorHead', in_channels=256))\n"
    )
    assert run_cli('train', 'custom.py', '--data', shapes, '--max-iters', 1, '--cfg-options', *SMALL_IMAGE_OPTIONS) == 0
    assert 'coco/bbox_mAP' in read_metrics('work_dirs/custom')
    assert torch.load(get_last_checkpoint('work_dirs/custom'), weights_only=True)['meta']['iter'] == 1


def test_resume_restores_the_optimizer_and_a_new_run_keeps_the_old_checkpoints(shapes):
    command = ['train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--cfg-options', 'train_cfg.max_epochs=2']
    assert run_cli(*command) == 0
    final_checkpoint = torch.load('run/epoch_2.pth', weights_only=True)
    first_run = {path.name: path.read_bytes() for path in Path('run').glob('*.pth')}

    assert run_cli(*command, '--seed', 1) == 0
    assert {path.name: path.read_bytes() for path in Path('run/earlier_1').glob('*.pth')} == first_run
    assert get_last_checkpoint('run').parent.name == 'run'

    assert run_cli(*command, '--work-dir', 'again', '--resume', 'run/earlier_1/epoch_1.pth') == 0
    assert [path.name for path in Path('again').glob('*.pth')] == ['epoch_2.pth']
    resumed = torch.load('again/epoch_2.pth', weights_only=True)
    assert resumed['optimizer']['state'][0]['step'] == final_checkpoint['optimizer']['state'][0]['step'] == 4
    assert resumed['param_schedulers'] == final_checkpoint['param_schedulers']

    Path('again/metrics.json').unlink()
    assert run_cli(*command, '--work-dir', 'again', '--resume') == 0  # with no iteration left, it only evaluates
    assert 'coco/bbox_mAP' in read_metrics('again')


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['compact/ga-faster_rcnn_r18_fpn.py'], "nearest valid name is 'compact/ga-faster-rcnn_r18_fpn.py'"),
        ([SMALL_CONFIG, '--data', 'nowhere'], "no directory or file 'nowhere'"),
        ([SMALL_CONFIG, '--data', '.'], 'Found no train annotations'),
        (['compact/rpn_r18_fpn.py'], 'instances_train2017.json'),
        ([SMALL_CONFIG, '--device', 'abacus'], "cannot use the device 'abacus'"),
        ([SMALL_CONFIG, '--max-iters', '0'], '1 or more'),
        ([SMALL_CONFIG, '--resume', 'gone.pth'], 'gone.pth'),
    ],
)
def test_an_invalid_argument_gives_a_one_line_error(run_expecting_error, arguments, message):
    assert message in run_expecting_error('train', *arguments)


@pytest.mark.parametrize(
    ('option', 'message'),
    [
        ('model.rpn_head.type=GuidedAnchorHead', "Write 'ga_plugin.GuidedAnchorHead'"),
        ('model.rpn_head.type=ga_plugin.GuidedAnchorHed', "is 'ga_plugin.GuidedAnchorHead'"),
        ('model.rpn_head.anchor_generator.type=AnchorGenerator', "needs 'ga_plugin.AnchorGenerator'"),
        ('model.train_cfg.rpn.assigner.type=MaskedRPNAssigner', "needs 'ga_plugin.MaskedRPNAssigner'"),
        ('model.neck.type=FPNN', "is 'FPN'"),
        ('model.rpn_head.max_keep=0.2', "is 'max_kept'"),
    ],
)
def test_an_unknown_component_or_key_gets_the_nearest_name(run_expecting_error, option, message):
    assert message in run_expecting_error('train', SMALL_CONFIG, '--cfg-options', option)


def test_a_misspelled_argument_in_a_config_file_gets_the_nearest_name(run_expecting_error, trained_dir):
    Path('custom.py').write_text(f"_base_ = '{trained_dir}/small.py'\nmodel = dict(rpn_head=dict(with_shap=False))\n")
    assert "is 'with_shape'" in run_expecting_error('train', 'custom.py', '--work-dir', 'run')


def test_a_config_opens_a_checkpoint_that_it_trained_with_image_size(run_expecting_error, shapes):
    assert (
        run_cli('train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--max-iters', 2, '--image-size', 96) == 0
    )
    checkpoint = get_last_checkpoint('run')
    assert run_cli('test', SMALL_CONFIG, checkpoint, '--data', shapes, '--work-dir', 'tested') == 0
    assert read_metrics('tested') == read_metrics('run')

    other_anchors = 'model = dict(rpn_head=dict(anchor_generator=dict(octave_base_scale=16)))'
    Path('custom.py').write_text(f"_base_ = '{SMALL_CONFIG}'\n{other_anchors}\n")
    assert 'octave_base_scale=4.0, not 16' in run_expecting_error('test', 'custom.py', checkpoint, '--data', shapes)


def test_a_checkpoint_that_does_not_fit_or_load_is_rejected(run_expecting_error, trained_dir, shapes):
    checkpoint = get_last_checkpoint(trained_dir)
    assert 'does not fit' in run_expecting_error(
        'test', 'compact/ga-faster-rcnn_r18_fpn.py', checkpoint, '--data', shapes
    )
    options = ['--cfg-options', 'model.rpn_head.with_location=False']
    assert 'with_location=True, not False' in run_expecting_error(
        'test', SMALL_CONFIG, checkpoint, '--data', shapes, *options
    )
    Path('half.pth').write_bytes(checkpoint.read_bytes()[:5000])
    assert 'half.pth is truncated' in run_expecting_error('test', SMALL_CONFIG, 'half.pth')
    Path('text.pth').write_text('<html>')
    assert 'text.pth is not a checkpoint' in run_expecting_error('test', 'text.pth')


def test_data_loader_workers_end_with_the_command(shapes):
    other_processes = set(multiprocessing.active_children())
    options = ['--cfg-options', 'train_dataloader.num_workers=1', 'val_dataloader.num_workers=1']
    assert run_cli('train', SMALL_CONFIG, '--data', shapes, '--work-dir', 'run', '--max-iters', 1, *options) == 0
    assert set(multiprocessing.active_children()) <= other_processes
    assert run_cli('test', 'run') == 0
    assert set(multiprocessing.active_children()) <= other_processes
