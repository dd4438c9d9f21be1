import pytest
from mmdet.registry import MODELS
from mmengine.config import Config

from ga_plugin import GuidedAnchorHead
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.loading import load_config
from ga_plugin.config.validation import check_config
from ga_plugin.errors import InputError
from tests.builders import MMDET_CONFIGS


@pytest.mark.parametrize(
    'name',
    [
        'cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py',
        'faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco.py',
        'mask_rcnn/mask-rcnn_r50-caffe-c4_1x_coco.py',
        'retinanet/retinanet_r50_fpn_90k_coco.py',
        'rpn/rpn_r50_fpn_1x_coco.py',
    ],
)
def test_mmdet_config_is_valid(name):
    check_config(Config.fromfile(f'{MMDET_CONFIGS}/{name}'))


@pytest.mark.parametrize(
    ('key', 'value', 'message'),
    [
        ('model.neck.out_channel', 8, "model.neck has no key 'out_channel'.*'out_channels'"),
        ('model.backbone.frozen', 'no', "model.backbone.frozen must be True or False, not 'no'"),
        ('model.roi_head.edge_channels', 0, 'edge_channels must be an integer of 1 or more, not 0'),
        ('model.train_cfg.augment.zoom', 2, "augment has no key 'zoom'.*'max_zoom'"),
        ('model.train_cfg.rpn.center_ratio', 2, 'model.train_cfg.rpn.center_ratio must be a number from 0 to 1'),
        ('model.rpn_head.loss_bbox.loss_weight', -1, 'loss_bbox.loss_weight must be a number of 0 or more'),
        ('train_dataloader.batchsize', 2, "train_dataloader has no key 'batchsize'.*'batch_size'"),
        ('load_from', 1, 'load_from must be a path, or None, not 1'),
    ],
)
def test_invalid_setting_is_reported_by_key(key, value, message):
    config = load_config('presets/fast.py')
    config.merge_from_dict({key: value})
    with pytest.raises(InputError, match=message):
        check_config(config)


@pytest.mark.parametrize(
    ('key', 'value', 'message'),
    [
        ('type', 'FPNN', "model.neck.type is 'FPNN'.*'FPN'"),
        ('num_out', 5, "model.neck: FPN has no argument 'num_out'.*'num_outs'"),
        ('start_level', -9, 'fpn.py raised AssertionError'),
    ],
)
def test_third_party_constructor_failure_is_reported(key, value, message):
    config = load_config('compact/rpn_r18_fpn.py')
    config.model.neck[key] = value
    with pytest.raises(InputError, match=message), convert_build_errors(config):
        MODELS.build(config.model.neck)


def test_subclass_may_add_constructor_arguments():
    class CustomHead(GuidedAnchorHead):
        def __init__(self, width, max_kept):
            super().__init__(in_channels=width, feat_channels=width, max_kept=max_kept)

    assert CustomHead(8, 0.5).max_kept == 0.5
    with pytest.raises(InputError, match=r'rpn_head\.max_kept must be'):
        CustomHead(8, 5)
