"""Traverse a config by dotted keys, such as `train_dataloader.dataset.pipeline.2.scale`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmengine.config import Config


def iter_keyed_dicts(value: Any, key: str = '') -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (dotted key, dict) for `value`, which is at `key`, and for every dict nested in it, parents first."""
    if isinstance(value, dict):
        yield key, value
    if isinstance(value, dict | list | tuple):
        for name, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            yield from iter_keyed_dicts(item, f'{key}.{name}' if key else str(name))


def iter_nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    """Yield `value` if it is a dict, and every dict nested in it."""
    return (settings for _, settings in iter_keyed_dicts(value))


def get_config_value(config: Any, key: str) -> Any:
    """Return the value at the dotted `key` of `config`, or None if there is none."""
    node = config
    for name in key.split('.'):
        if isinstance(node, list | tuple):
            node = node[int(name)] if name.isdecimal() and int(name) < len(node) else None
        else:
            node = node.get(name) if isinstance(node, Mapping | Config) else None
    return node


def get_resize_transforms(config: Any, stage: str) -> dict[str, dict[str, Any]]:
    """Return the resize transforms of the pipeline of `stage` ('train', 'val' or 'test'), by dotted key."""
    dataloader_key = f'{stage}_dataloader'
    nodes = iter_keyed_dicts(config.get(dataloader_key), dataloader_key)
    return {key: node for key, node in nodes if 'Resize' in get_type_name(node)}


def find_fixed_resize(config: Any, stages: Sequence[str] = ('test', 'val', 'train')) -> dict[str, Any] | None:
    """Return the first `Resize` transform with a fixed `scale` in the pipelines of `stages`, or None."""
    for stage in stages:
        for transform_cfg in get_resize_transforms(config, stage).values():
            if get_type_name(transform_cfg) == 'Resize' and transform_cfg.get('scale'):
                return transform_cfg
    return None


def add_hook(config: Config, hook_type: str) -> None:
    """Append a hook of `hook_type` to `config.custom_hooks`, unless there is one already."""
    hooks = config.get('custom_hooks') or []
    if all(get_type_name(hook) != hook_type for hook in hooks):
        config.custom_hooks = [*hooks, {'type': hook_type}]


def get_type_name(component_cfg: Mapping[str, Any] | None) -> str:
    """Return the `type` of `component_cfg`, or ''. An OpenMMLab scope prefix is removed, and `ga_plugin.` is kept."""
    component_type = (component_cfg or {}).get('type') or ''
    if isinstance(component_type, type):  # A config in pure Python style holds the class itself.
        prefix = 'ga_plugin.' if component_type.__module__.startswith('ga_plugin.') else ''
        return prefix + component_type.__name__
    return re.sub(r'^(mmdet|mmengine|mmcv)\.', '', str(component_type))
