"""Restrict a checkpoint's settings to registered model components and transforms.

mmengine's registries import any name that they do not know, mmcv evaluates the `type` of NMS as Python, and some
components load a config or a file by name. Every string in the settings is therefore checked before any build.
"""

import re
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ga_plugin.errors import InputError
from ga_plugin.models.backbones.timm_network import is_timm_name
from ga_plugin.models.introspection import get_registered_components
from ga_plugin.utils.config_tree import get_type_name

# mmcv's operators, which a config names by `type` although no registry holds them.
MMCV_OPERATORS = ('nms', 'soft_nms', 'RoIAlign', 'RoIPool', 'DeformRoIPoolPack', 'ModulatedDeformRoIPoolPack')
SAFE_STRING = re.compile(r'[\w-]*')  # Excludes paths, URLs, dotted names and expressions.
TYPE_ARGUMENT_SUFFIXES = ('_type', '_mode')  # Some components use such an argument as a `type`.


def check_model(model_cfg: Any, source: Path) -> None:
    """Raise `InputError` if `model_cfg`, from the checkpoint `source`, could import, run or load anything else."""
    _check_settings(model_cfg, 'model', {*get_registered_components('MODELS', 'TASK_UTILS'), *MMCV_OPERATORS}, source)


def check_pipeline(pipeline: Any, source: Path) -> None:
    """Raise `InputError` if `pipeline`, from the checkpoint `source`, could import, run or load anything else."""
    _check_settings(pipeline, 'pipeline', get_registered_components('TRANSFORMS'), source)


def _check_settings(value: Any, key: str, allowed_types: Collection[str], source: Path) -> None:
    if isinstance(value, dict | list | tuple) and not key.endswith('.type'):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_settings(item, f'{key}.{name}', allowed_types, source)
    elif not _is_safe_value(key.rpartition('.')[2], value, allowed_types):
        raise InputError(
            f'{source} has {key}={value!r}, and a checkpoint may name only registered components and transforms. '
            'If you trust it, pass its config too: CONFIG CHECKPOINT.'
        )


def _is_safe_value(name: str, value: Any, allowed_types: Collection[str]) -> bool:
    if name == 'type':
        return isinstance(value, str) and get_type_name({'type': value}) in allowed_types
    if name in ('model_name', 'detail_name') and isinstance(value, str) and is_timm_name(value.removeprefix('timm/')):
        return True
    if name == '_scope_':
        return value == 'mmdet'
    if not isinstance(value, str):
        return value is None or isinstance(value, int | float)
    if not SAFE_STRING.fullmatch(value):
        return False
    is_module_name = value and name.endswith(TYPE_ARGUMENT_SUFFIXES) and find_spec(value)
    return not is_module_name
