"""The metadata of an exported model, and its conversion to the `meta` of a checkpoint."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ga_plugin.checkpoint.io import Checkpoint, build_inference_meta
from ga_plugin.checkpoint.saved_settings import DEFAULT_META_KEYS, format_settings, get_intensity_range
from ga_plugin.errors import InputError
from ga_plugin.evaluation.error_analysis import SCORE_THR_KEY
from ga_plugin.models.detectors.onnx_detector import create_session
from ga_plugin.utils.config_tree import find_fixed_resize

ONNX_SUFFIX = '.onnx'
ONNX_MODEL_TYPE = 'ga_plugin.OnnxDetector'


def build_onnx_metadata(
    config: Config, checkpoint: Checkpoint, classes: Sequence[str], score_thr: float
) -> dict[str, Any]:
    """Return the metadata for the model that `config` and `checkpoint` describe. Its labels index `classes`."""
    resize_cfg = find_fixed_resize(config) or {}
    scale = resize_cfg.get('scale')
    dataset_meta = build_inference_meta(config.to_dict(), checkpoint['meta']['dataset_meta'])['dataset_meta']
    return {
        'classes': classes,
        'score_thr': score_thr,
        # What the file's caller must apply. The graph normalizes and pads.
        'preprocessing': {
            'channel_order': 'BGR',
            'intensity_range': get_intensity_range(config),
            'scale': [scale, scale] if isinstance(scale, int) else scale,
            'keep_ratio': bool(resize_cfg.get('keep_ratio')),
            'interpolation': resize_cfg.get('interpolation', 'bilinear'),
            'tile_size': config.tiles.size if config.tiles.enable else None,
        },
        'ga_plugin': {
            'dataset_meta': dataset_meta if list(classes) == list(dataset_meta['classes']) else {},
            'boxes_per_image': config.get('boxes_per_image'),
            'tiles': config.tiles,
        },
    }


def read_onnx_checkpoint(path: Path) -> Checkpoint:
    """Return a checkpoint without weights for the exported model at `path`. Its key 'onnx' has the file's bytes."""
    content = path.read_bytes()
    try:
        texts = create_session(content, optimizes=False).get_modelmeta().custom_metadata_map
        classes, score_thr, preprocessing = (
            json.loads(texts[key]) for key in ('classes', 'score_thr', 'preprocessing')
        )
        details = json.loads(texts.get('ga_plugin', '{}'))
        resize_cfg = {name: preprocessing[name] for name in ('keep_ratio', 'interpolation')}
        pipeline = [
            {'type': 'ga_plugin.LoadImageFromFile'},
            {'type': 'Resize', 'scale': tuple(preprocessing['scale']), **resize_cfg},
            {'type': 'LoadAnnotations', 'with_bbox': True},
            {'type': 'PackDetInputs', 'meta_keys': (*DEFAULT_META_KEYS, 'instances')},
        ]
        tile_size = preprocessing['tile_size']
        settings = {
            'model': {'type': ONNX_MODEL_TYPE},
            'val_dataloader': {'dataset': {'pipeline': pipeline}},
            'intensity_range': preprocessing.get('intensity_range'),
            'boxes_per_image': details.get('boxes_per_image'),
            'tiles': details.get('tiles') or (tile_size and {'enable': True, 'size': tile_size}),
        }
        dataset_meta = {**details.get('dataset_meta', {}), 'classes': classes}
    except InputError as error:
        raise InputError(f'{path}: {error}') from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'{path} lacks the metadata that ga-plugin export writes ({error!r}).') from error
    meta = {'cfg': format_settings(settings), 'dataset_meta': dataset_meta, 'metrics': {SCORE_THR_KEY: score_thr}}
    return {'meta': meta, 'state_dict': {}, 'onnx': content}
