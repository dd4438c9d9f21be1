"""Builders of the small inputs that several test modules share."""

import math
from pathlib import Path

import mmdet
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from ga_plugin.config.loading import load_config
from ga_plugin.core.grid import PyramidGrid

SMALL_CONFIG = str(Path(__file__).parent / 'small.py')
SMALL_PRESET = str(Path(__file__).parent / 'small_preset.py')
MMDET_CONFIGS = Path(mmdet.__file__).parent / '.mim/configs'
STRIDES = (4, 8, 16, 32, 64)


def write_small_preset(name):
    """Write `SMALL_PRESET` with the packaged preset `name` as its base, and return the new config's path."""
    path = Path(name).name
    Path(path).write_text(Path(SMALL_PRESET).read_text().replace('frozen/accurate.py', name))
    return path


def generate_pyramid(height, width, batch_size=1, channels=8):
    """Return one random [batch_size, channels, H, W] map per stride."""
    return [
        torch.randn(batch_size, channels, math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES
    ]


def build_pyramid_grid(height, width, batch_size=1):
    """Return the `PyramidGrid` of a batch with no padding."""
    return PyramidGrid(generate_pyramid(height, width, batch_size, channels=1), STRIDES, [(height, width)] * batch_size)


def generate_random_bboxes(count, height, width, min_size=2):
    """Return [count, 4] xyxy boxes inside the image, with log-uniform side lengths of at least `min_size`."""
    image_size = torch.tensor([width, height])
    sizes = min_size * (image_size / min_size) ** torch.rand(count, 2)
    top_left = torch.rand(count, 2) * (image_size - sizes)
    return torch.cat([top_left, top_left + sizes], dim=1)


def build_data_sample(boxes, height, width):
    """Return a data sample whose gt instances are the xyxy `boxes`, all of class 0."""
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    metainfo = dict(
        img_shape=(height, width), pad_shape=(height, width), ori_shape=(height, width), scale_factor=(1, 1)
    )
    gt_instances = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long))
    return DetDataSample(metainfo=metainfo, gt_instances=gt_instances)


def build_model(config_path, overrides):
    """Return the detector of `config_path` with `overrides`, by dotted key, and random weights, in eval mode."""
    config = load_config(config_path)
    config.merge_from_dict(overrides)
    with DefaultScope.overwrite_default_scope('mmdet'):
        return MODELS.build(config.model).eval()
