"""Find the keys at which a config conflicts with the settings that a model was trained with."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from typing import Any, NamedTuple

from ga_plugin.models.introspection import fill_defaults
from ga_plugin.utils.config_tree import get_type_name

# Patterns of the keys that do not affect what trained weights compute.
TRAINING_ONLY_KEYS = (
    *('train_cfg', 'init_cfg', 'pretrained', 'loss*', 'stage_loss_weights', 'reg_decoded_bbox', 'quick_start'),
    *('frozen_stages', 'norm_eval', 'requires_grad', 'with_cp', 'zero_init_residual', 'momentum', 'drop*rate'),
    *('frozen', 'frozen_fraction', 'batch_augments', 'pad_mask', 'mask_pad_value', 'pad_seg', 'seg_pad_value'),
)
TEST_TIME_KEYS = (
    *('test_cfg', 'loc_filter_thr', 'min_kept', 'max_kept', 'keep_padding', 'score_with_location', 'proposal_power'),
    *('use_bfloat16', 'probe', 'use_torchvision', 'non_blocking', '_scope_', '_delete_'),
)
# Classes that compute the same outputs from the same weights.
EQUIVALENT_TYPES = {
    'ChannelsLastPreprocessor': 'DetDataPreprocessor',
    'ProposalScoredRoIHead': 'StandardRoIHead',
    'ProposalScoredCascadeRoIHead': 'CascadeRoIHead',
    'SyncBN': 'BN',
    'WinogradConv2d': 'Conv2d',
}


class Difference(NamedTuple):
    """The values of the dotted `key` in the current config and in the saved settings."""

    key: str
    actual: Any
    saved: Any


def find_model_differences(actual: Mapping[str, Any], saved: Mapping[str, Any]) -> Iterator[Difference]:
    """Yield the differences between the `actual` and `saved` model configs that affect what the weights compute.

    `actual` may omit components, as an RPN config does with the checkpoint of a two-stage detector.
    """
    for name, component_cfg in actual.items():
        if isinstance(component_cfg, Mapping) and not _is_ignored_key(name):
            yield from find_differences(
                _normalize_config(component_cfg), _normalize_config(saved.get(name)), f'model.{name}'
            )


def find_differences(actual: Any, saved: Any, key: str) -> Iterator[Difference]:
    """Yield the differences between `actual` and `saved`, both at `key`. A list of scalars counts as one value."""
    if isinstance(actual, Mapping) and isinstance(saved, Mapping):
        for name in sorted({*actual, *saved}, key=lambda name: (name != 'type', str(name))):
            yield from find_differences(actual.get(name), saved.get(name), f'{key}.{name}')
    elif isinstance(actual, list | tuple) and isinstance(saved, list | tuple) and len(actual) == len(saved):
        item_differences = [
            difference
            for index, pair in enumerate(zip(actual, saved, strict=True))
            for difference in find_differences(*pair, f'{key}.{index}')
        ]
        if any(isinstance(item, Mapping) for item in actual):
            yield from item_differences
        elif item_differences:
            yield Difference(key, actual, saved)
    elif actual != saved:
        is_equivalent_type = key.endswith('.type') and _get_canonical_type(actual) == _get_canonical_type(saved)
        if not is_equivalent_type:
            yield Difference(key, actual, saved)


def _is_ignored_key(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in TRAINING_ONLY_KEYS + TEST_TIME_KEYS)


def _get_canonical_type(component_type: Any) -> str:
    name = get_type_name({'type': component_type}).rpartition('.')[2]
    return EQUIVALENT_TYPES.get(name, name)


def _normalize_config(value: Any) -> Any:
    """Return `value` with the constructor defaults filled in, and without the ignored keys."""
    if isinstance(value, list | tuple):
        return [_normalize_config(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if _get_canonical_type(value.get('type')) == 'Conv2d' and len(value) == 1:  # the same as conv_cfg=None
        return None
    settings = fill_defaults(value)
    return {name: _normalize_config(item) for name, item in settings.items() if not _is_ignored_key(str(name))}
