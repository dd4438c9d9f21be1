"""Reject a config with a value that would be misread or ignored, before any component is built."""

from typing import Any

from mmengine.config import Config

from ga_plugin.config.schemas import TOP_LEVEL_SCHEMA, get_section_schemas, get_value_schemas
from ga_plugin.errors import InputError
from ga_plugin.models.introspection import get_component_class
from ga_plugin.utils.config_tree import get_config_value, get_type_name, iter_keyed_dicts
from ga_plugin.utils.validation import build_constructor_schema, validate_settings

OCTAVE_KEYS = ('octave_base_scale', 'scales_per_octave')
# The keys that mmengine's registries and config loader consume before they call a constructor.
REGISTRY_KEYS = {'type', '_scope_', '_delete_'}
# MMDetection's two-stage detectors read these keys only in the forward pass.
REQUIRED_RPN_KEYS = ('nms', 'max_per_img')
REQUIRED_RCNN_KEYS = ('score_thr', 'nms', 'max_per_img')


def check_config(config: Config) -> None:
    """Raise `InputError` if a dict in `config` violates its schemas."""
    if not isinstance(config.get('model'), dict):
        raise InputError("The config has no 'model'.")
    for key, settings in get_config_dicts(config).items():
        arguments = {name: value for name, value in settings.items() if name not in REGISTRY_KEYS}
        section_schemas = get_section_schemas(config, key)
        for schema in section_schemas + get_value_schemas(key):
            validate_settings(schema, arguments, key)
        if component_class := get_component_class(settings):
            schema = build_constructor_schema(component_class.__mro__)
            section_keys = {name for section_schema in section_schemas for name in section_schema.get_keys()}
            section_keys -= schema.get_keys()
            validate_settings(schema, {name: arguments[name] for name in arguments if name not in section_keys}, key)
    if get_type_name(config.model.get('rpn_head')) == 'GuidedAnchorHead':
        raise InputError(
            "model.rpn_head.type 'GuidedAnchorHead' builds MMDetection's class, which cannot generate proposals. "
            "Write 'ga_plugin.GuidedAnchorHead'."
        )
    _check_required_keys(config)


def get_config_dicts(config: Config) -> dict[str, dict[str, Any]]:
    """Return every dict in `config` by dotted key, without the helper variables. The top level has the key ''."""
    top_level_keys = TOP_LEVEL_SCHEMA.get_keys()
    return dict(iter_keyed_dicts({name: value for name, value in config.items() if name in top_level_keys}))


def _check_required_keys(config: Config) -> None:
    required_keys: dict[str, tuple[str, ...]] = {}
    if get_type_name(config.model.get('rpn_head')) == 'RPNHead':
        required_keys = dict.fromkeys(('model.test_cfg.rpn', 'model.train_cfg.rpn_proposal'), REQUIRED_RPN_KEYS)
    if get_type_name(config.model.get('roi_head')).endswith(
        ('StandardRoIHead', 'CascadeRoIHead', 'ProposalScoredRoIHead')
    ):
        required_keys['model.test_cfg.rcnn'] = REQUIRED_RCNN_KEYS
    for key, names in required_keys.items():
        settings = get_config_value(config, key)
        for name in names:
            if isinstance(settings, dict) and name not in settings:
                raise InputError(f'The config must state {key}.{name}.')


def check_anchor_scales(config: Config) -> None:
    """Raise `InputError` if an anchor generator in `config` has both `scales` and an octave.

    For a new run only: stored models may have both, and the generator then uses `scales`.
    """
    for key, generator_cfg in iter_keyed_dicts(config.model, 'model'):
        if get_type_name(generator_cfg) != 'ga_plugin.AnchorGenerator' or not generator_cfg.get('scales'):
            continue
        for name in OCTAVE_KEYS:
            if generator_cfg.get(name):
                raise InputError(f'{key} has both scales and {name}={generator_cfg[name]}; expected one to be None.')


def check_iou_thresholds(config: Config) -> None:
    """Raise `InputError` if an assigner of any stage has a negative IoU range that is empty or overlaps its positives.

    For a new run only: MMDetection's assigners accept such thresholds, so stored models may have them.
    """
    for key, assigner_cfg in iter_keyed_dicts(config.model, 'model'):
        if 'pos_iou_thr' not in assigner_cfg or 'neg_iou_thr' not in assigner_cfg:
            continue
        pos_iou_thr = assigner_cfg['pos_iou_thr']
        neg_iou_thr = assigner_cfg['neg_iou_thr']
        lower, upper = neg_iou_thr if isinstance(neg_iou_thr, list | tuple) else (0, neg_iou_thr)
        if lower > upper:
            raise InputError(f'{key}.neg_iou_thr={neg_iou_thr} is an empty range; expected (lower, upper).')
        if upper > pos_iou_thr:
            raise InputError(
                f'{key}.neg_iou_thr={neg_iou_thr} is above its pos_iou_thr={pos_iou_thr}; '
                'expected neg_iou_thr <= pos_iou_thr.'
            )
