"""Compare imported models with MMDetection's own Guided Anchoring detectors, which the tests train."""

from pathlib import Path

import mmcv.ops
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from mmengine.utils.dl_utils import mmcv_full_available
from torchvision.ops import deform_conv2d

from ga_plugin import Detector
from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.export.check import count_matching_detections
from ga_plugin.models.detectors.submodules import get_dense_head
from ga_plugin.utils.config_tree import iter_nested_dicts
from tests.builders import MMDET_CONFIGS
from tests.cli.commands import read_metrics, run_cli
from tests.cli.processes import run_in_new_process

DETECTOR_TYPES = ['rpn', 'faster-rcnn', 'retinanet']


def forward_deform_conv(conv, x, offset):
    return deform_conv2d(x, offset, conv.weight, padding=1)


@pytest.fixture(scope='module', autouse=True)
def _patch_mmcv_ops_for_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mmcv.ops.MaskedConv2d, 'forward', lambda self, x, mask=None: torch.nn.Conv2d.forward(self, x))
        if not mmcv_full_available():
            patch.setattr(mmcv.ops.DeformConv2d, 'forward', forward_deform_conv)
        yield


def build_small_mmdet_config(detector_type, shapes):
    config = Config.fromfile(MMDET_CONFIGS / f'guided_anchoring/ga-{detector_type}_r50_fpn_1x_coco.py')
    model = config.model
    model.backbone.update(depth=18, base_channels=8, stem_channels=8, frozen_stages=-1, norm_eval=False, init_cfg=None)
    model.neck.in_channels = [8, 16, 32, 64]
    for component in iter_nested_dicts(model):
        for name, value in list(component.items()):
            if name.endswith('channels') and value in (256, 1024):
                component[name] = 32
            elif name == 'num_classes':
                component[name] = 3
    if detector_type == 'retinanet':
        model.bbox_head.stacked_convs = 1
        model.test_cfg.score_thr = 0.005
    for stage, split in (('train', 'train'), ('val', 'val'), ('test', 'val')):
        loader = config[f'{stage}_dataloader']
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.update(data_root=str(shapes), ann_file=f'{split}.json', data_prefix=dict(img='images'))
        loader.dataset.metainfo = dict(classes=('rectangle', 'ellipse', 'triangle'))
        next(step for step in loader.dataset.pipeline if step.type == 'Resize').scale = (110, 110)  # so it is padded
    config.optim_wrapper.optimizer = dict(type='Adam', lr=0.002)
    # A high lr for the adaption zeroes some features, and MMDetection's order of tied scores is undefined.
    custom_keys = {'conv_adaption': dict(lr_mult=0.02), 'conv_loc.bias': dict(lr_mult=200)}
    config.optim_wrapper.paramwise_cfg = dict(custom_keys=custom_keys)
    config.train_cfg.update(max_epochs=12, val_interval=99)
    config.default_hooks.checkpoint.interval = 12
    config.update(param_scheduler=None, log_level='ERROR', randomness=dict(seed=0))
    return config


@pytest.fixture(scope='module', params=DETECTOR_TYPES)
def mmdet_model(request, shapes, tmp_path_factory):
    """The trained model, its config file, and its checkpoint as mmengine writes it."""
    directory = tmp_path_factory.mktemp('mmdet_model')
    config = build_small_mmdet_config(request.param, shapes)
    config.dump(directory / 'mmdet_model.py')
    config.update(work_dir=str(directory / 'run'), val_cfg=None, val_dataloader=None, val_evaluator=None)
    return Runner.from_cfg(config).train().eval(), directory / 'mmdet_model.py', directory / 'run/epoch_12.pth'


def assert_same_detections(reference, detector, shapes):
    for path in sorted(shapes.glob('images/1-*')):
        image = detector.prepare(path)
        with torch.no_grad():
            data_samples = reference.test_step(dict(inputs=[image['inputs']], data_samples=[image['data_samples']]))
        instances = data_samples[0].pred_instances
        actual = [
            [*detection.box, detection.score, detector.classes.index(detection.name)] for detection in detector(path)
        ]
        expected = torch.column_stack([instances.bboxes, instances.scores, instances.labels])
        assert count_matching_detections(expected, torch.tensor(actual)) == len(actual) == len(expected) > 0


def test_an_inverted_checkpoint_gives_mmdetections_outputs_and_is_negated(mmdet_model, shapes, monkeypatch):
    reference, config, checkpoint = mmdet_model
    monkeypatch.setattr(get_dense_head(reference), 'loc_filter_thr', 0)  # or it would mask its highest-scoring centers
    assert run_cli('import-checkpoint', config, checkpoint, '--out-dir', 'new') == 0
    detector = Detector('new/mmdet_model.py', 'new/mmdet_model.pth', 'cpu')
    head = get_dense_head(detector.model)
    pixels = detector.prepare(shapes / 'images/1-0001.png')['inputs']
    with torch.no_grad():
        pyramid = reference.extract_feat(reference.data_preprocessor(dict(inputs=[pixels]))['inputs'])
        logits, deltas, shape, location = map(flatten_pyramid, get_dense_head(reference)(pyramid))
        dense_outputs = head.forward_dense(pyramid, [(110, 110)])
        sparse_outputs = head._forward_sparse(dense_outputs, dense_outputs.loc_mask.nonzero()[:, 0])
    assert location.median() > 0 > dense_outputs.loc_logits.median()
    actual = [
        sparse_outputs[0][:, 0],
        sparse_outputs[1][:, 0],
        dense_outputs.shape_preds,
        -dense_outputs.loc_logits[:, None],
    ]
    torch.testing.assert_close(actual, [logits, deltas, shape, location], atol=1e-4, rtol=0)
    assert_same_detections(reference, detector, shapes)

    flags = ['--data', shapes, '--work-dir', 'run']
    assert run_cli('train', 'new/mmdet_model.py', *flags, '--max-iters', 2) == 0
    assert {'coco/bbox_mAP', 'proposal/AR@300'} & set(read_metrics('run'))


def test_a_non_inverted_checkpoint_selects_the_cells_that_mmdetection_does(mmdet_model, shapes, monkeypatch):
    reference, config, _ = mmdet_model
    head = get_dense_head(reference)
    weights = {name: value.clone() for name, value in reference.state_dict().items()}
    for parameter in head.conv_loc.parameters():
        parameter.data.neg_()
    with torch.no_grad():
        pyramid = reference.extract_feat(torch.randn(1, 3, 128, 128))
        monkeypatch.setattr(head, 'loc_filter_thr', flatten_pyramid(head(pyramid)[3]).sigmoid().median().item())
    modified_config = Config.fromfile(config)
    modified_config.model[
        'rpn_head' if 'rpn_head' in modified_config.model else 'bbox_head'
    ].loc_filter_thr = head.loc_filter_thr
    modified_config.dump('mmdet_model.py')
    old_layout = dict(meta=dict(CLASSES=('rectangle', 'ellipse', 'triangle')), state_dict=reference.state_dict())
    torch.save(old_layout, 'old.pth', _use_new_zipfile_serialization=False)

    run_in_new_process('import-checkpoint', 'mmdet_model.py', 'old.pth', '--out-dir', 'new')
    assert_same_detections(reference, Detector('new/mmdet_model.py', 'new/mmdet_model.pth', 'cpu'), shapes)
    reference.load_state_dict(weights)


def test_an_mmdet_checkpoint_is_rejected_until_it_is_imported(mmdet_model, run_expecting_error, shapes):
    reference, config, checkpoint = mmdet_model
    assert run_cli('import-checkpoint', config, checkpoint, '--out-dir', 'new') == 0
    assert 'import-checkpoint' in run_expecting_error('test', 'new/mmdet_model.py', checkpoint, '--data', shapes)
    meta = dict(config="type='GARPNHead'", dataset_meta=dict(classes=('rectangle', 'ellipse', 'triangle')))
    progress = dict(optimizer={}, message_hub=dict(runtime_info={}))
    torch.save(dict(meta=meta, state_dict=reference.state_dict(), **progress), 'plain_data.pth')
    assert 'import-checkpoint' in run_expecting_error('test', 'new/mmdet_model.py', 'plain_data.pth', '--data', shapes)
    for flag in ('--load-from', '--resume'):
        assert 'import-checkpoint' in run_expecting_error(
            'train', 'new/mmdet_model.py', '--data', shapes, flag, 'plain_data.pth'
        )
    assert 'exists already' in run_expecting_error('import-checkpoint', config, checkpoint, '--out-dir', 'new')
    assert 'ga-plugin checkpoint already' in run_expecting_error(
        'import-checkpoint', config, 'new/mmdet_model.pth', '--out-dir', 'b'
    )


class PicklePayload:
    def __reduce__(self):
        return open, ('payload_executed', 'w')


def test_other_architectures_are_rejected_and_no_code_runs(run_expecting_error, shapes):
    build_small_mmdet_config('rpn', shapes).dump('mmdet_model.py')
    torch.save(dict(state_dict={'backbone.conv1.weight': torch.ones(1)}, message_hub=PicklePayload()), 'other.pth')
    assert 'does not fit' in run_expecting_error('import-checkpoint', 'mmdet_model.py', 'other.pth', '--out-dir', 'new')
    unguided_config = MMDET_CONFIGS / 'rpn/rpn_r50_fpn_1x_coco.py'
    assert "has a 'RPNHead'" in run_expecting_error(
        'import-checkpoint', unguided_config, 'other.pth', '--out-dir', 'new'
    )
    assert not Path('payload_executed').exists()
    assert not Path('new').exists()
