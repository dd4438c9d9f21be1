"""Each detector trains and evaluates through the commands."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ga_plugin import Detector
from ga_plugin.apis.detections import Detections
from ga_plugin.checkpoint.io import read_checkpoint
from ga_plugin.config.loading import load_config
from ga_plugin.datasets.proposal_files import read_proposals, write_proposals
from ga_plugin.utils.config_tree import iter_nested_dicts
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli

FROZEN_WEIGHT_FLAGS = ['--cfg-options', 'optim_wrapper.optimizer.lr=0', 'model.backbone.norm_eval=True']


def write_small_config(name):
    """Write the compact config `name` with the channels and image size of `SMALL_CONFIG`, and return its path."""
    config = load_config(f'compact/{name}.py')
    small_model = load_config(SMALL_CONFIG).model
    config.model.update(backbone=small_model.backbone)
    config.model.neck.update(small_model.neck)
    (config.model.get('rpn_head') or {}).update(feat_channels=32)
    channels = dict(in_channels=32, feat_channels=32, conv_out_channels=32, fc_out_channels=128)
    for node in iter_nested_dicts([config.model.get(key) for key in ('rpn_head', 'roi_head', 'bbox_head')]):
        node.update({key: value for key, value in channels.items() if key in node})
    for node in iter_nested_dicts([config[f'{stage}_dataloader'] for stage in ('train', 'val', 'test')]):
        node.update({key: value for key, value in dict(scale=(192, 192), num_workers=0).items() if key in node})
    config.dump(f'{name}.py')
    return f'{name}.py'


def train_detector(name, data, *flags):
    assert run_cli('train', write_small_config(name), '--data', data, '--work-dir', name, '--max-iters', 3, *flags) == 0
    return read_metrics(name)


@pytest.mark.parametrize('flags', [[], ['--amp']])
@pytest.mark.parametrize('prefix', ['', 'ga-'])
@pytest.mark.parametrize('detector', ['rpn', 'retinanet', 'cascade-rcnn'])
def test_detector_trains_and_evaluates(shapes, detector, prefix, flags):
    metrics = train_detector(f'{prefix}{detector}_r18_fpn', shapes, *flags)
    assert ('coco/bbox_mAP' in metrics) == (detector != 'rpn')
    assert ('proposal/AR@300' in metrics) == (detector != 'retinanet')
    assert (0 < metrics.get('proposal/kept', 0) <= 0.1) == bool(prefix)


@pytest.fixture
def mask_dataset(shapes):
    shutil.copytree(shapes, 'masked')
    for path in Path('masked').glob('*.json'):
        dataset = json.loads(path.read_text())
        for annotation in dataset['annotations']:
            x, y, w, h = annotation['bbox']
            annotation['segmentation'] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
        path.write_text(json.dumps(dataset))
    return 'masked'


def test_mask_rcnn_learns_masks_and_matches_pycocotools(trained_dir, mask_dataset, shapes):
    name = 'ga-mask-rcnn_r18_fpn'
    flags = ['--load-from', get_last_checkpoint(trained_dir), '--max-iters', 15]
    metrics = train_detector(name, mask_dataset, *flags, '--cfg-options', 'model.test_cfg.rcnn.max_per_img=10')
    assert run_cli('test', f'{name}/{name}.py', get_last_checkpoint(name), '--out', 'results.json') == 0
    coco_gt = COCO('masked/val.json')
    results = json.loads(Path('results.json').read_text())
    mask_results = [{key: result[key] for key in result if key != 'bbox'} for result in results]
    reference = COCOeval(coco_gt, coco_gt.loadRes(mask_results), 'segm')
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    mask_aps = [metrics[f'coco/segm_mAP{suffix}'] for suffix in ('', '_50', '_75', '_s', '_m', '_l')]
    assert mask_aps == pytest.approx(reference.stats[:6], abs=1e-6)
    assert mask_aps[0] > 0

    image = Path(coco_gt.loadImgs(results[0]['image_id'])[0]['file_name'])
    detections = Detector(name)(shapes / 'images' / image)
    assert (coco_gt.annToMask(results[0]) == detections.masks[0]).all()
    assert detections.masks[0].any()
    for dataset_format in ('coco', 'yolo'):
        flags = ['--out-dir', 'out', '--save-as', dataset_format, '--pred-score-thr', detections[2].score]
        assert run_cli('predict', name, shapes / 'images' / image, *flags) == 0
        assert (
            run_cli(
                'test',
                name,
                '--data',
                f'out/{dataset_format}',
                '--split',
                'all',
                '--work-dir',
                dataset_format,
                '--tile-size',
                192,
            )
            == 0
        )
        assert read_metrics(dataset_format)['coco/segm_mAP_50'] == pytest.approx(1)
    saved_detection = json.loads(Path('out/predictions.json').read_text())[0]['detections'][0]
    assert saved_detection['segmentation'] == results[0]['segmentation']
    bbox_detections = Detections([replace(detection, mask=None) for detection in detections], detections.origin)
    assert detections.draw(0) != bbox_detections.draw(0)
    assert Detector(name, tile_size=100)(shapes / 'images' / image).masks.any()


def test_plain_mask_rcnn_trains_and_requires_masks(mask_dataset, shapes, run_expecting_error):
    assert 'coco/segm_mAP' in train_detector('mask-rcnn_r18_fpn', mask_dataset)
    assert "no 'segmentation'" in run_expecting_error('train', 'mask-rcnn_r18_fpn.py', '--data', shapes)


@pytest.fixture
def proposal_flags(trained_dir, shapes, get_cached_directory):
    def save_proposals(output_dir):
        for split in ('train', 'val'):
            flags = ['--data', shapes, '--val-ann', f'{split}.json', '--save-proposals', output_dir / f'{split}.npz']
            assert run_cli('test', write_small_config('ga-rpn_r18_fpn'), get_last_checkpoint(trained_dir), *flags) == 0

    for path in get_cached_directory('proposals', save_proposals).glob('*.npz'):
        shutil.copy(path, '.')  # a test may modify its copy
    return ['--train-proposals', 'train.npz', '--val-proposals', 'val.npz']


def test_fast_rcnn_on_saved_proposals_matches_the_two_stage_ap(trained_dir, shapes, proposal_flags):
    flags = [*proposal_flags, '--load-from', get_last_checkpoint(trained_dir), *FROZEN_WEIGHT_FLAGS]
    metrics = train_detector('ga-fast-rcnn_r18_fpn_finetune', shapes, *flags)
    assert metrics['coco/bbox_mAP'] == pytest.approx(read_metrics(trained_dir)['coco/bbox_mAP'], abs=1e-4)
    assert metrics['coco/bbox_mAP'] > 0
    for name in ('fast-rcnn_r18_fpn', 'ga-fast-rcnn_r18_fpn'):
        assert 'coco/bbox_mAP' in train_detector(name, shapes, *proposal_flags)


def test_invalid_proposals_are_rejected(trained_dir, shapes, proposal_flags, run_expecting_error):
    command = ['train', write_small_config('ga-fast-rcnn_r18_fpn'), '--data', shapes, '--work-dir', 'run']
    assert 'no saved proposals' in run_expecting_error(*command)
    assert 'another dataset or split' in run_expecting_error(
        *command, '--train-proposals', 'train.npz', '--val-proposals', 'train.npz'
    )
    image_proposals = read_proposals('val.npz')
    write_proposals(Path('val.npz'), image_proposals[1:])
    assert 'lacks 1 of the images in' in run_expecting_error(*command, *proposal_flags)
    image_proposals[0].proposals[:, :4] *= 3
    write_proposals(Path('val.npz'), image_proposals)
    assert 'exceed the size' in run_expecting_error(*command, *proposal_flags)
    assert not list(Path('run').glob('*.pth'))
    assert 'needs a Fast R-CNN config' in run_expecting_error('train', SMALL_CONFIG, *proposal_flags)
    assert 'saved proposals' in run_expecting_error(
        'predict', command[1], get_last_checkpoint(trained_dir), shapes, '--out-dir', 'out'
    )


def test_guided_detector_loads_the_weights_of_a_plain_detector(proposal_flags, shapes, run_expecting_error):
    train_detector('faster-rcnn_r18_fpn', shapes, '--seed', 5)
    plain_checkpoint = get_last_checkpoint('faster-rcnn_r18_fpn')
    assert 'proposal/kept' in train_detector(
        'ga-faster-rcnn_r18_fpn', shapes, '--load-from', plain_checkpoint, *FROZEN_WEIGHT_FLAGS
    )
    plain_state = read_checkpoint(plain_checkpoint)['state_dict']
    guided_state = read_checkpoint(get_last_checkpoint('ga-faster-rcnn_r18_fpn'))['state_dict']
    assert all(
        torch.equal(guided_state[key], plain_state[key]) for key in plain_state if not key.startswith('rpn_head')
    )

    command = ['train', 'ga-faster-rcnn_r18_fpn.py', '--data', shapes, '--load-from', plain_checkpoint, '--cfg-options']
    for option in ('model.backbone.depth=34', 'model.roi_head.bbox_head.fc_out_channels=64'):
        assert 'another architecture' in run_expecting_error(*command, option)
    assert '--load-from' in run_expecting_error(
        'train', write_small_config('ga-fast-rcnn_r18_fpn_finetune'), '--data', shapes, *proposal_flags
    )


@pytest.mark.parametrize(('optimizer', 'factor'), [('AdamW', 0.5), ('SGD', 0.25)])
def test_learning_rate_scales_with_the_batch_size(shapes, optimizer, factor):
    options = ['train_dataloader.batch_size=1', f'optim_wrapper.optimizer.type={optimizer}']  # the small config's is 4
    flags = ['--data', shapes, '--work-dir', 'run', '--max-iters', 2, '--cfg-options', *options]
    assert run_cli('train', SMALL_CONFIG, *flags) == 0
    param_group = read_checkpoint(get_last_checkpoint('run'))['optimizer']['param_groups'][0]
    assert param_group['initial_lr'] == pytest.approx(0.002 * factor)
