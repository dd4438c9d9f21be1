"""Apply `--cfg-options`, and reject any override that would have no effect."""

import re
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config, DictAction

from ga_plugin.config.options import CfgOptions
from ga_plugin.config.schemas import TOP_LEVEL_SCHEMA, get_valid_keys
from ga_plugin.config.validation import OCTAVE_KEYS
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.models.head_settings import get_guided_head_defaults
from ga_plugin.models.introspection import get_component_class, get_component_parameters
from ga_plugin.utils.config_tree import get_config_value, get_resize_transforms
from ga_plugin.utils.setting_types import Schema, define_schema
from ga_plugin.utils.validation import infer_type, validate_settings

CUSTOM_KEYS = 'optim_wrapper.paramwise_cfg.custom_keys'  # Its keys are arbitrary substrings of parameter names.
# For each flag of a guided head, the arguments that are unused while the flag is False.
ARGUMENTS_BY_FLAG = {
    'with_location': ('loc_filter_thr', 'min_kept', 'max_kept', 'score_with_location', 'loss_loc'),
    'with_shape': ('loss_shape', 'sample_spans', 'deform_groups'),
    'with_adaption': ('sample_spans', 'deform_groups'),
}

Overrides = dict[str, Any]  # values by dotted key


def apply_overrides(config: Config, options: CfgOptions) -> Overrides:
    """Apply `options`, a mapping or KEY=VALUE strings in MMDetection's syntax, to `config`.

    Returns every value that was set, including those that the options imply.
    """
    if isinstance(options, str):
        raise InputError(f'cfg_options must be a list of KEY=VALUE strings or a dict, not the string {options!r}.')
    overrides = dict(options if isinstance(options, Mapping) else map(_parse_option, options))
    for key, value in overrides.items():
        _check_key(config, key, overrides)
        _check_value_type(config, key, value)
    overrides = _get_implied_overrides(config, overrides) | overrides
    # One at a time, because mmengine cannot index a list that the same call replaces.
    for key, value in overrides.items():
        _set_value(config, key, value)
    _check_head_arguments_used(config, overrides)
    return overrides


def check_overrides_unchanged(config: Config, overrides: Overrides) -> None:
    """Raise `InputError` if `config` no longer has a value of `overrides`. A `type` may have been replaced by ours."""
    for key, value in overrides.items():
        may_change = key.endswith(('.type', '._delete_')) or any(other.startswith(f'{key}.') for other in overrides)
        current_value = get_config_value(config, key)
        if not may_change and current_value != value:
            raise InputError(f'--cfg-options sets {key} to {value!r}, but the command sets it to {current_value!r}.')


def _parse_option(option: str) -> tuple[str, Any]:
    key, separator, text = option.partition('=')
    if not separator:
        raise InputError(f"--cfg-options takes KEY=VALUE, not '{option}'.")
    if re.match(r'[\s\[(]*(dict\(|\{.*:)', text):
        raise InputError(
            f"--cfg-options cannot parse the dict in '{option}'; expected one option per key, as in {key}.KEY=VALUE."
        )
    try:
        return key, DictAction._parse_iterable(text)
    # mmengine's parser recurses without end on a value such as f(a,b).
    except (AssertionError, RecursionError) as error:
        raise InputError(
            f"--cfg-options cannot parse the value in '{option}'; expected a scalar, [a,b] or (a,b)."
        ) from error


def _set_value(config: Config, key: str, value: Any) -> None:
    parent_key, _, name = key.rpartition('.')
    parent = get_config_value(config, parent_key)
    if isinstance(parent, list):  # mmengine can set a key of a dict in a list, but not an item of the list.
        parent[int(name)] = value
        return
    if parent_key and parent is None:  # mmengine cannot merge a dict into None, so replace the parent with {}.
        _set_value(config, parent_key, None)
        config.merge_from_dict({f'{parent_key}._delete_': True})
    config.merge_from_dict({key: value})


def _get_implied_overrides(config: Config, overrides: Overrides) -> Overrides:
    """Return the overrides for the keys that duplicate a key of `overrides` in `config`, or conflict with it."""
    implied = {}
    for train_key, train_resize in get_resize_transforms(config, 'train').items():
        if f'{train_key}.scale' in overrides:
            for val_key, val_resize in get_resize_transforms(config, 'val').items():
                if val_resize.get('scale') == train_resize.get('scale'):
                    implied[f'{val_key}.scale'] = overrides[f'{train_key}.scale']
    for key, value in (implied | overrides).items():
        section = key.partition('.')[0]
        if section in ('val_dataloader', 'val_evaluator'):
            test_section = section.replace('val', 'test', 1)
            if config.get(section) == config.get(test_section):
                implied[test_section + key.removeprefix(section)] = value
        if key.endswith('anchor_generator.scales') and value is not None:
            octave_keys = [key.removesuffix('scales') + name for name in OCTAVE_KEYS]
            implied |= {octave_key: None for octave_key in octave_keys if get_config_value(config, octave_key)}
    return implied


def _check_head_arguments_used(config: Config, overrides: Overrides) -> None:
    defaults = get_guided_head_defaults(config)
    if defaults is None:
        return
    head_cfg = config.model[defaults.key]
    disabled_flags = [flag for flag in ARGUMENTS_BY_FLAG if not head_cfg.get(flag, True)]
    unused_reasons = {name: f'{flag} is False' for flag in disabled_flags for name in ARGUMENTS_BY_FLAG[flag]}
    if head_cfg.get('sample_spans') and 'sample_spans' not in unused_reasons:
        unused_reasons['dilation'] = 'sample_spans is set'
    for key, value in overrides.items():
        argument_name = key.removeprefix(f'model.{defaults.key}.').partition('.')[0]
        if value is not None and argument_name in unused_reasons:
            raise InputError(f'--cfg-options: {key} changes nothing while {unused_reasons[argument_name]}.')


def _check_value_type(config: Config, key: str, value: Any) -> None:
    """Reject a string in place of the config's boolean or number, also for a key that no schema constrains."""
    parent_key, _, name = key.rpartition('.')
    parent = get_config_value(config, parent_key)
    parameters = get_component_parameters(parent) if isinstance(parent, dict) else {}
    value_type = infer_type(get_config_value(config, key), parameters.get(name))
    validate_settings(define_schema(Schema, **{name: value_type}), {name: value}, parent_key)


def _check_key(config: Config, key: str, overrides: Overrides) -> None:
    path, *names = key.split('.')
    top_level_keys = TOP_LEVEL_SCHEMA.get_keys()
    if path not in top_level_keys:
        if path in config:
            raise InputError(
                f"--cfg-options: '{path}' is only a helper variable of the config, so setting it changes nothing. "
                'Set the keys that use it.'
            )
        raise InputError(
            f"--cfg-options {key}: The config has no key '{path}'.{suggest_nearest_name(path, top_level_keys)}"
        )
    node = config.get(path)
    for name in names:
        if isinstance(node, list):
            if not name.isdecimal() or int(name) >= len(node):
                raise InputError(f"--cfg-options: '{path}' is a list of {len(node)}, and has no item '{name}'.")
            node = node[int(name)]
        elif node is None or isinstance(node, dict):
            node = node or {}
            component_cfg = {'type': overrides.get(f'{path}.type', node.get('type'))}
            valid_keys = {*node, *get_valid_keys(config, path, component_cfg)}
            # The keys of a new dict without a schema are checked by the component that receives it.
            is_checked = path != CUSTOM_KEYS and (valid_keys or get_component_class(component_cfg))
            is_new_hook = path == 'default_hooks' and f'{path}.{name}.type' in overrides
            if is_checked and not is_new_hook and name not in {*valid_keys, 'type', '_delete_'}:
                suggestion = suggest_nearest_name(name, {*valid_keys, 'type'})
                raise InputError(f"--cfg-options {key}: '{path}' has no key '{name}'.{suggestion}")
            node = node.get(name)
        else:
            raise InputError(f"--cfg-options: '{path}' is the value {node!r}, so it has no key '{name}'.")
        path = f'{path}.{name}'
