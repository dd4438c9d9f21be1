"""The config of `train --load-from MODEL` without a config: the model's own settings, on a packaged schedule.

model.safetensors stores no training pipeline, optimizer or schedule, so those come from a packaged config.
"""

from typing import Any

from mmengine.config import Config

from ga_plugin.checkpoint.saved_settings import INTENSITY_RANGE_KEY, get_intensity_range
from ga_plugin.config.loading import PACKAGED_PREFIX, load_config
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import find_fixed_resize, get_config_value, get_resize_transforms, get_type_name

ACCURATE_PRESET = 'presets/accurate.py'
# A model gets the schedule of the preset with its backbone, or else that of the last one.
FINE_TUNED_PRESETS = ('presets/fast.py', ACCURATE_PRESET)
FROZEN_PRESETS = ('presets/frozen/fast.py', 'presets/frozen/accurate.py')
# By `model.type`. A guided config and its baseline have the same pipeline and schedule.
COMPACT_CONFIGS = {
    'CascadeRCNN': 'compact/cascade-rcnn_r18_fpn.py',
    'FastRCNN': 'compact/fast-rcnn_r18_fpn.py',
    'FasterRCNN': 'compact/faster-rcnn_r18_fpn.py',
    'MaskRCNN': 'compact/mask-rcnn_r18_fpn.py',
    'RetinaNet': 'compact/retinanet_r18_fpn.py',
    'RPN': 'compact/rpn_r18_fpn.py',
}


def build_continuation_config(model: TrainedModel) -> Config:
    """Return a training config with the architecture, anchors, image size, tiles and intensity range of `model`."""
    saved_config, _ = model.build_config()
    saved_resize = find_fixed_resize(saved_config)
    if saved_resize is None:
        raise InputError(f'{model.path} has no Resize step with a fixed scale. To continue it, name its config.')
    config = _load_schedule_config(saved_config.model, model)
    config.model = saved_config.model
    if get_type_name(config.model.backbone) == 'ga_plugin.TimmBackbone':
        config.model.backbone.pretrained = False  # The model has these weights, so nothing is downloaded.
        del config.model.backbone['probe']  # Augmentation needs the traced cell origins.
    for stage in ('train', 'val', 'test'):
        for transform in get_resize_transforms(config, stage).values():
            transform.update(saved_resize)
    config.auto_anchors = False
    config.tiles = saved_config.tiles
    if intensity_range := get_intensity_range(saved_config):
        config[INTENSITY_RANGE_KEY] = intensity_range
    return config


def _load_schedule_config(model_cfg: Any, model: TrainedModel) -> Config:
    model_type = get_type_name(model_cfg)
    if model_type == 'ga_plugin.FeatureRCNN':
        for name in FROZEN_PRESETS if model_cfg.backbone.frozen else FINE_TUNED_PRESETS:
            config = load_config(PACKAGED_PREFIX + name)
            if config.model.backbone.model_name == model_cfg.backbone.model_name:
                break
        return config
    if model_type not in COMPACT_CONFIGS:
        raise InputError(f'No packaged schedule fits model.type={model_type} of {model.path}. Name its config.')
    has_masks = get_config_value(model_cfg, 'roi_head.mask_head')
    return load_config(PACKAGED_PREFIX + COMPACT_CONFIGS['MaskRCNN' if has_masks else model_type])
