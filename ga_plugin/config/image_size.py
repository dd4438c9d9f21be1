"""`--image-size`: scale every resize transform and the anchors by one factor."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from ga_plugin.config.anchors import DENSE_HEAD_NAMES
from ga_plugin.errors import InputError
from ga_plugin.models.introspection import fill_defaults
from ga_plugin.utils.config_tree import get_resize_transforms

MIN_IMAGE_SIZE = 32  # pixels
MAX_IMAGE_SIZE = 8192
# In strides. Smaller anchors overlap so little that an object between two cells matches none of them.
MIN_ANCHOR_SCALE = 3


def set_image_size(config: Config, image_size: int) -> None:
    """Make `image_size` the longest side in evaluation, in pixels, and scale training and the anchors to match."""
    if not MIN_IMAGE_SIZE <= image_size <= MAX_IMAGE_SIZE:
        raise InputError(f'--image-size must be from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE} pixels, not {image_size}.')
    config_image_size = get_image_size(config)
    if config_image_size is None:
        raise InputError('--image-size needs a config whose pipeline has a Resize step with a scale.')
    factor = image_size / config_image_size
    for transform in _list_resize_transforms(config):
        transform.update(
            {name: scale_size(transform[name], factor) for name in ('scale', 'scales') if transform.get(name)}
        )
    config.merge_from_dict(compute_anchor_scales(config, factor))


def get_image_size(config: Any) -> int | None:
    """Return the longest side in evaluation of a config or of saved settings, or None if it is not fixed."""
    transforms = _list_resize_transforms(config)
    scale = transforms[0].get('scale') if transforms else None
    if not scale:
        return None
    return scale if isinstance(scale, int) else max(scale)


def compute_anchor_scales(config: Config, factor: float) -> dict[str, Any]:
    """Return each generator's `scales` or `octave_base_scale`, by dotted key, for images resized by `factor`."""
    values: dict[str, Any] = {}
    for head_name in DENSE_HEAD_NAMES:
        head_cfg = fill_defaults(config.model.get(head_name) or {})
        generator_cfg = fill_defaults(head_cfg.get('anchor_generator') or {})
        key = f'model.{head_name}.anchor_generator'
        if generator_cfg.get('scales'):
            values[f'{key}.scales'] = _scale_anchors(generator_cfg['scales'], factor)
        elif generator_cfg.get('octave_base_scale'):
            values[f'{key}.octave_base_scale'] = _scale_anchors([generator_cfg['octave_base_scale']], factor)[0]
    return values


def scale_size(size: Any, factor: float) -> Any:
    """Multiply a transform's `scale` or `scales` by `factor`, and keep its structure."""
    if isinstance(size, list | tuple):
        return type(size)(scale_size(element, factor) for element in size)
    return round(size * factor)


def _scale_anchors(scales: Sequence[float], factor: float) -> list[float]:
    factor = max(factor, min(1, MIN_ANCHOR_SCALE / min(scales)))
    return [scale * factor for scale in scales]


def _list_resize_transforms(config: Any) -> list[dict[str, Any]]:
    """Return each transform once, those of evaluation first. Two dataloaders may share one pipeline."""
    transforms = [
        transform for stage in ('val', 'test', 'train') for transform in get_resize_transforms(config, stage).values()
    ]
    return list({id(transform): transform for transform in transforms}.values())
