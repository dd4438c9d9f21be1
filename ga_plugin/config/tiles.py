"""`--tile`. `config.tiles` holds whether a model runs on tiles, and a tile's side in the image's pixels."""

from typing import Any

import numpy as np
from mmengine.config import Config

from ga_plugin.checkpoint.saved_settings import get_innermost_dataset
from ga_plugin.config.evaluators import remove_proposal_metrics
from ga_plugin.config.image_size import MIN_IMAGE_SIZE
from ga_plugin.config.options import Options
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import find_fixed_resize, get_config_value, get_type_name, iter_nested_dicts

MIN_BOX_SIZE = 8  # pixels; a smaller box does not span a cell


def apply_tiling(config: Config, options: Options) -> None:
    """Set `config.tiles`. The size is `options.tile_size`, or else the trained size, or else the model's input size."""
    tiles_cfg = config.get('tiles') or {}
    is_enabled = options.tile
    if is_enabled is None:
        is_enabled = options.tile_size is not None or tiles_cfg.get('enable')
    if not is_enabled:
        config.tiles = {**tiles_cfg, 'enable': False}
        return
    scale = _get_resize_scale(config)
    if scale is None:
        raise InputError('--tile needs a config whose pipeline has a Resize step with a scale.')
    tile_size = options.tile_size
    if tile_size is None:
        tile_size = tiles_cfg.get('size') or min(scale)
    if not isinstance(tile_size, int) or tile_size < MIN_IMAGE_SIZE:
        raise InputError(f'--tile-size must be {MIN_IMAGE_SIZE} pixels or more, not {tile_size}.')
    if config.model.get('roi_head') and not config.model.get('rpn_head'):
        raise InputError('--tile needs a model.rpn_head, but a Fast R-CNN runs on the saved proposals of whole images.')
    config.tiles = {'enable': True, 'size': tile_size}
    remove_proposal_metrics(config)


def tile_training_set(config: Config) -> None:
    """Apply `config.tiles` to the training dataset and its image loaders."""
    if not config.get('train_dataloader'):
        return
    if config.tiles.enable and get_type_name(get_innermost_dataset(config.train_dataloader)) != 'ga_plugin.CocoDataset':
        raise InputError("--tile needs --data, or a config whose training set is a 'ga_plugin.CocoDataset'.")
    for dataset_cfg in iter_nested_dicts(config.train_dataloader):
        if get_type_name(dataset_cfg) == 'ga_plugin.CocoDataset' and (
            config.tiles.enable or 'tile_size' in dataset_cfg
        ):
            dataset_cfg['tile_size'] = config.tiles.size if config.tiles.enable else None
    if config.tiles.enable:
        _configure_tile_loaders(config)


def _configure_tile_loaders(config: Config) -> None:
    """Only our loader reads tiles. They share the cache, and so its size limit, with the frozen features."""
    limit_gb = get_config_value(config, 'default_hooks.feature_cache.limit_gb')
    for transform in iter_nested_dicts(config.train_dataloader):
        if get_type_name(transform) == 'LoadImageFromFile' and transform.get('color_type', 'color') == 'color':
            transform['type'] = 'ga_plugin.LoadImageFromFile'
        if get_type_name(transform) == 'ga_plugin.LoadImageFromFile' and limit_gb is not None:
            transform['cache_limit_gb'] = limit_gb


def set_default_tile_size(config: Config, records: list[dict[str, Any]]) -> list[str]:
    """Set `config.tiles.size` to the tile size at which objects have their training size.

    Args:
        config: Modified in place, unless it trains on tiles.
        records: The training images.

    Returns:
        A warning for the log if resizing shrinks most boxes below `MIN_BOX_SIZE`.
    """
    scale = _get_resize_scale(config)
    records = [record for record in records if record.get('width') and record.get('height')]
    if config.tiles.enable or scale is None or not records:
        return []
    image_sides = np.sort([(record['width'], record['height']) for record in records])
    image_factors = (np.sort(scale) / image_sides).min(1)
    config.tiles.size = max(MIN_IMAGE_SIZE, round(min(scale) / float(np.median(image_factors))))

    bboxes = [instance['bbox'] for record in records for instance in record['instances']]
    box_factors = np.repeat(image_factors, [len(record['instances']) for record in records])
    x1, y1, x2, y2 = np.reshape(bboxes, (-1, 4)).T
    box_sizes = np.sqrt((x2 - x1) * (y2 - y1)) * box_factors
    if 2 * np.count_nonzero((box_sizes < MIN_BOX_SIZE) & (box_factors < 1)) <= len(bboxes):
        return []
    return [
        f"At the model's input size, the median box is only {np.median(box_sizes):.1f} pixels wide, and will be "
        'missed. Add --tile to train on the images at their original resolution.'
    ]


def _get_resize_scale(config: Config) -> tuple[int, int] | None:
    transform = find_fixed_resize(config)
    if transform is None:
        return None
    scale = transform['scale']
    return (scale, scale) if isinstance(scale, int) else tuple(scale)
