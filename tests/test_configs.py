import copy
import functools
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.structures import InstanceData

import ga_plugin
from ga_plugin.checkpoint.config_diff import find_differences
from ga_plugin.checkpoint.mmdet_config import convert_config
from ga_plugin.config.loading import get_packaged_config_root, load_config
from ga_plugin.config.replacements import replace_unsafe_components
from ga_plugin.config.validation import check_config
from ga_plugin.models.dense_heads.base_guided_head import GuidedHead
from ga_plugin.models.detectors.submodules import get_dense_head
from ga_plugin.models.head_settings import get_guided_head_defaults
from ga_plugin.models.introspection import fill_defaults
from ga_plugin.utils.config_tree import iter_keyed_dicts, iter_nested_dicts
from tests.builders import MMDET_CONFIGS, SMALL_CONFIG, build_data_sample

pytestmark = pytest.mark.usefixtures('mmdet_scope')

CONFIG_ROOT = get_packaged_config_root()
CONFIG_NAMES = sorted(
    path.relative_to(CONFIG_ROOT).as_posix() for path in CONFIG_ROOT.rglob('*.py') if path.parent.name != '_base_'
)
# These differ from a trained config only in counts, widths, thresholds or the timm model, which a test checks.
VARIANT_PATTERNS = (
    '*two_stage/*',
    '*_finetune.py',
    'ablation/*fitted*',
    'coco/ga-fast-rcnn_*',
    'presets/frozen/fast*',
    'presets/grid/*',
)
TRAINED_NAMES = [name for name in CONFIG_NAMES if not any(fnmatch(name, pattern) for pattern in VARIANT_PATTERNS)]
GUIDED_PREFIXES = ('ga-', 'guided', 'demo', 'location', 'shape', 'no_guidance', 'accurate.py', 'fast.py')
WIDTH_KEYS = ('in_channels', 'out_channels', 'feat_channels', 'conv_out_channels', 'fc_out_channels')
# Equal widths stay equal, so a head that does not match its neck still fails.
REDUCED_WIDTHS = {256: 32, 1024: 48}

_load_cached_config = functools.cache(load_config)


def get_config(name):
    """Return a copy of a packaged config, which is parsed only once."""
    return copy.deepcopy(_load_cached_config(name))


@functools.cache
def get_architecture(name):
    """Return the component types and the switches of a config's model, by dotted key."""
    return {
        f'{key}.{argument}': value
        for key, component_cfg in iter_keyed_dicts(get_config(name).model)
        for argument, value in component_cfg.items()
        if isinstance(value, str | bool) and argument != 'model_name' and 'init_cfg' not in key
    }


def shrink_model(model_cfg):
    """Reduce the widths and the proposal counts, which only cost time, and use no pretrained weights."""
    for component_cfg in iter_nested_dicts(model_cfg):
        for key, value in fill_defaults(component_cfg).items():
            if key in WIDTH_KEYS and isinstance(value, int) and value in REDUCED_WIDTHS:
                component_cfg[key] = REDUCED_WIDTHS[value]
        if 'max_per_img' in component_cfg:
            component_cfg['max_per_img'] = 10
    backbone_cfg = model_cfg.backbone
    if 'model_name' in backbone_cfg:
        backbone_cfg.update(model_name='test_resnet.r160_in1k', pretrained=False)
    else:
        backbone_cfg.update(init_cfg=None, base_channels=16, stem_channels=16)
        model_cfg.neck.in_channels = [(64 if backbone_cfg.depth == 50 else 16) * 2**stage for stage in range(4)]


def build_batch(boxes_per_image, with_proposals):
    images = [torch.randint(255, (3, 96, 128), dtype=torch.uint8) for _ in boxes_per_image]
    data_samples = [build_data_sample(boxes, 96, 128) for boxes in boxes_per_image]
    for data_sample in data_samples:
        masks = np.ones((len(data_sample.gt_instances), 96, 128), np.uint8)
        data_sample.gt_instances.masks = BitmapMasks(masks, 96, 128)
        if with_proposals:
            data_sample.proposals = InstanceData(bboxes=torch.tensor([[12.0, 10, 70, 50]]), scores=torch.ones(1))
    return dict(inputs=images, data_samples=data_samples)


def run_train_and_test_step(config, boxes_per_image=((10, 10, 70, 50), ())):
    """Check one training and one inference step, and return the model's first head."""
    shrink_model(config.model)
    model = MODELS.build(config.model)
    model.init_weights()
    head = get_dense_head(model) or model.roi_head
    with_proposals = not get_dense_head(model)
    initial_weights = torch.nn.utils.parameters_to_vector(head.parameters()).clone()

    optim_wrapper = build_optim_wrapper(model, dict(optimizer=dict(type='SGD', lr=1e-4)))
    losses = model.train_step(build_batch(boxes_per_image, with_proposals), optim_wrapper)
    assert losses['loss'].isfinite()
    assert not torch.equal(initial_weights, torch.nn.utils.parameters_to_vector(head.parameters()))
    with torch.no_grad():
        data_samples = model.eval().test_step(build_batch(boxes_per_image, with_proposals))
    assert all(data_sample.pred_instances.bboxes.isfinite().all() for data_sample in data_samples)
    return head


def is_guided(name):
    return Path(name).name.startswith(GUIDED_PREFIXES) and 'fast-rcnn' not in name


@pytest.mark.parametrize('name', CONFIG_NAMES)
def test_every_config_is_valid_and_has_a_trained_architecture(name):
    config = get_config(name)
    check_config(config)
    assert bool(get_guided_head_defaults(config)) == is_guided(name)
    if name not in TRAINED_NAMES:
        assert get_architecture(name) in map(get_architecture, TRAINED_NAMES)


@pytest.mark.parametrize('name', CONFIG_NAMES)
def test_train_replaces_no_component_of_a_packaged_config(name):
    """MMDetection's train.py skips this step."""
    config = get_config(name)
    replace_unsafe_components(config)
    assert config.to_dict() == get_config(name).to_dict()


@pytest.mark.parametrize('name', TRAINED_NAMES)
def test_every_architecture_builds_the_plugin_classes_and_trains(name):
    head = run_train_and_test_step(get_config(name))
    assert 'fast-rcnn' in name or type(head.prior_generator) is ga_plugin.AnchorGenerator
    assert isinstance(head, GuidedHead) == is_guided(name)
    if is_guided(name):
        assert type(head.training_settings.assigner) is ga_plugin.MaskedRPNAssigner


@pytest.mark.parametrize(('name', 'first_layer_trains'), [('presets/accurate.py', False), ('presets/fast.py', True)])
def test_every_trainable_parameter_of_a_preset_gets_a_gradient(name, first_layer_trains):
    """Distributed training requires that, and it depends on the real networks."""
    model = MODELS.build(get_config(name).model).train()
    batch = model.data_preprocessor(build_batch(((10, 10, 70, 50), ()), with_proposals=False), training=True)
    model.parse_losses(model(**batch, mode='loss'))[0].backward()
    for key, parameter in model.named_parameters():
        assert (parameter.grad is not None) == parameter.requires_grad, key
    for network in model.backbone.networks:
        first_parameter, *_, last_parameter = network.parameters()
        assert (first_parameter.requires_grad, last_parameter.requires_grad) == (first_layer_trains, True)


@pytest.mark.parametrize('boxes', [((), ()), ((10, 10, 70, 50), ())])
def test_the_detector_trains_and_predicts_with_no_proposals(boxes):
    config = get_config(SMALL_CONFIG)
    config.model.rpn_head.update(loc_filter_thr=1, min_kept=0)
    run_train_and_test_step(config, boxes)


@pytest.mark.parametrize(
    'name',
    [
        'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
        'rpn/rpn_r50_fpn_1x_coco.py',
        'cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py',
    ],
)
def test_an_mmdet_config_needs_only_a_new_rpn_head(name):
    config = Config.fromfile(MMDET_CONFIGS / name)
    config.model.rpn_head = dict(type='ga_plugin.GuidedAnchorHead', in_channels=256)
    assert type(run_train_and_test_step(config)) is ga_plugin.GuidedAnchorHead


@pytest.mark.parametrize('variant', ['guided', 'plain'])
@pytest.mark.parametrize('num_proposals', [300, 1000])
@pytest.mark.parametrize('iou', [50, 60])
@pytest.mark.parametrize(
    ('directory', 'base'),
    [('two_stage', 'compact/{}faster-rcnn_r18_fpn.py'), ('coco/two_stage', 'coco/{}faster-rcnn_r50_fpn_1x.py')],
)
def test_a_grid_cell_changes_only_the_proposal_count_and_the_iou_thresholds(
    variant, num_proposals, iou, directory, base
):
    expected = get_config(base.format('ga-' if variant == 'guided' else ''))
    model = expected.model
    model.train_cfg.rpn_proposal.max_per_img = num_proposals
    model.test_cfg.rpn.max_per_img = num_proposals
    model.train_cfg.rcnn.assigner.update(dict.fromkeys(('pos_iou_thr', 'neg_iou_thr', 'min_pos_iou'), iou / 100))
    config = get_config(f'{directory}/{variant}_{num_proposals}_iou{iou}.py')
    config.work_dir = expected.work_dir
    assert config.to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ('name', 'mmdet_name'),
    [
        ('coco/faster-rcnn_r50_fpn_1x.py', 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'),
        ('coco/ga-faster-rcnn_r50_fpn_1x.py', 'guided_anchoring/ga-faster-rcnn_r50_fpn_1x_coco.py'),
    ],
)
def test_the_coco_recipes_are_those_of_mmdetection(name, mmdet_name):
    def get_recipe(config):
        model = config.model
        rcnn = model.train_cfg.rcnn
        model.neck.pop('conv_cfg', None)  # test_winograd_conv.py shows that ours gives the same pyramid
        head = MODELS.build(model.rpn_head)
        loss = head.anchor_losses.bbox if isinstance(head, GuidedHead) else head.loss_bbox
        return (
            (config.optim_wrapper, config.param_scheduler, config.train_cfg, model.neck, model.test_cfg.rcnn),
            (
                list(head.bbox_coder.stds),
                model.roi_head.bbox_head.bbox_coder.target_stds,
                type(loss),
                vars(loss).get('beta'),
            ),
            (model.train_cfg.rpn_proposal.max_per_img, model.test_cfg.rpn.max_per_img, loss.loss_weight),
            (rcnn.assigner.pos_iou_thr, rcnn.assigner.neg_iou_thr, rcnn.sampler.num, rcnn.sampler.pos_fraction),
        )

    assert get_recipe(get_config(name)) == get_recipe(Config.fromfile(MMDET_CONFIGS / mmdet_name))


def test_the_coco_retinanet_is_what_importing_the_mmdet_config_gives():
    config = get_config('coco/ga-retinanet_r50_fpn_1x.py')
    mmdet_config = Config.fromfile(MMDET_CONFIGS / 'guided_anchoring/ga-retinanet_r50_fpn_1x_coco.py')
    convert_config(mmdet_config)

    def get_recipe(config):
        head = MODELS.build(dict(config.model.bbox_head, train_cfg=config.model.train_cfg))
        settings = head.training_settings
        generator = head.prior_generator
        losses = head.anchor_losses
        return (
            (config.optim_wrapper, config.param_scheduler, config.model.neck, str(head), head.bbox_coder.stds),
            (
                settings.assigner.matcher_config,
                settings.shape_matcher_config,
                settings.sampler,
                losses.bbox.beta,
                losses.cls.alpha,
            ),
            (generator.shape_std, generator.get_sliding_window_sizes('cpu').tolist()),
        )

    assert get_recipe(config) == get_recipe(mmdet_config)


@pytest.mark.parametrize('name', ['accurate', 'fast', 'frozen/accurate', 'frozen/fast'])
def test_a_preset_and_its_baseline_differ_only_in_what_guidance_changes(name):
    def get_shared_settings(config):
        model = config.model
        del model.rpn_head, model.train_cfg.rpn, model.train_cfg.rpn_proposal, model.test_cfg.rpn
        del model.train_cfg.rcnn.assigner
        return {key: value for key, value in config.to_dict().items() if key not in ('auto_anchors', 'work_dir')}

    assert get_shared_settings(get_config(f'presets/{name}.py')) == get_shared_settings(
        get_config(f'presets/{name}_plain.py')
    )


@pytest.mark.parametrize('name', ['faster-rcnn', 'cascade-rcnn', 'mask-rcnn', 'fast-rcnn', 'retinanet', 'rpn'])
def test_each_coco_baseline_is_the_model_and_the_schedule_that_mmdetection_ships(name):
    def normalize_config(value):
        """Drop the pretrained weights, and replace our classes by MMDetection's equivalents."""
        if isinstance(value, list | tuple):
            return [normalize_config(item) for item in value]
        if not isinstance(value, dict):
            return value
        if 'strides' in value:
            return [anchors.round(decimals=3).tolist() for anchors in TASK_UTILS.build(value).base_anchors]
        if 'type' in value:
            value = {**value, 'type': value['type'].removeprefix('ga_plugin.').replace('ChannelsLast', 'DetData')}
        ignored_keys = ('init_cfg', 'conv_cfg', 'debug', 'use_torchvision')
        return {key: normalize_config(item) for key, item in fill_defaults(value).items() if key not in ignored_keys}

    config = get_config(f'coco/{name}_r50_fpn_1x.py')
    mmdet_config = Config.fromfile(MMDET_CONFIGS / name.replace('-', '_') / f'{name}_r50_fpn_1x_coco.py')
    # Our configs keep the settings of an omitted stage. A Faster R-CNN with no RPN is a Fast R-CNN.
    unused_keys = {
        'rpn': ['train_cfg.rpn_proposal'],
        'fast-rcnn': ['test_cfg.rpn', 'train_cfg.rpn', 'train_cfg.rpn_proposal', 'type'],
    }
    keys = ('model', 'optim_wrapper', 'param_scheduler', 'train_cfg')
    differing_keys = [
        difference.key
        for key in keys
        for difference in find_differences(normalize_config(config[key]), normalize_config(mmdet_config[key]), key)
    ]
    assert sorted(differing_keys) == [f'model.{key}' for key in unused_keys.get(name, [])]
