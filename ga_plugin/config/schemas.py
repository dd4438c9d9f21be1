"""Select the schemas that apply to each dict in a config."""

import inspect
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from ga_plugin.engine.runner import MMENGINE_HOOKS
from ga_plugin.models.augmentation import AugmentSchema
from ga_plugin.models.head_settings import (
    RETINA,
    RetinaTestSchema,
    RetinaTrainSchema,
    RoITestSchema,
    RoITrainSchema,
    RPNTestSchema,
    RPNTrainSchema,
    get_guided_head_defaults,
)
from ga_plugin.models.introspection import get_component_parameters
from ga_plugin.utils.library_schemas import (
    COMPONENT_SCHEMAS,
    SECTION_SCHEMAS,
    SchemaTable,
    define_open_schema,
    match_schemas,
)
from ga_plugin.utils.setting_types import Boolean, PathString, PositiveInt, Schema

# Any other top-level key of a config is a helper variable, whose value is already copied to the keys that use it.
TOP_LEVEL_SCHEMA = define_open_schema(
    *(name for name in inspect.signature(Runner).parameters if name != 'cfg'),
    *('activation_checkpointing', 'compile', 'efficient_conv_bn_eval', 'model_wrapper_cfg', 'sync_bn'),
    *('auto_scale_epochs', 'intensity_range'),
    auto_anchors=Boolean,
    find_unused_parameters=Boolean,
    resume=Boolean,
    load_from=PathString | None,
    work_dir=PathString | None,
)


def _make_open(schema: type[Schema]) -> type[Schema]:
    """Return `schema` with unknown keys allowed, for a section that one of MMDetection's heads may read instead."""
    return type(schema.__name__, (schema,), {'model_config': {'extra': 'ignore'}, '__module__': __name__})


_SECTION_SCHEMAS: SchemaTable = {
    **SECTION_SCHEMAS,
    '': TOP_LEVEL_SCHEMA,
    'default_hooks': define_open_schema(*MMENGINE_HOOKS),
    'auto_scale_epochs': define_open_schema(enable=Boolean, base_num_images=PositiveInt),
    'model.train_cfg.augment': AugmentSchema,
    'model.train_cfg.rpn': _make_open(RPNTrainSchema),
    'model.train_cfg.rpn_proposal': _make_open(RPNTestSchema),
    'model.test_cfg.rpn': _make_open(RPNTestSchema),
}
_SINGLE_STAGE_SCHEMAS: SchemaTable = {
    'model.train_cfg': _make_open(RetinaTrainSchema),
    'model.test_cfg': _make_open(RetinaTestSchema),
}
_VALUE_SCHEMAS: SchemaTable = {
    **COMPONENT_SCHEMAS,
    **_SINGLE_STAGE_SCHEMAS,
    'model.train_cfg.rcnn': _make_open(RoITrainSchema),
    'model.test_cfg.rcnn': _make_open(RoITestSchema),
}


def get_section_schemas(config: Config, key: str) -> list[type[Schema]]:
    """Return the schemas whose keys are valid in the dict at the dotted `key` of `config`, whatever its `type`."""
    schemas = match_schemas(_SECTION_SCHEMAS, key)
    if get_guided_head_defaults(config) is RETINA:
        schemas += match_schemas(_SINGLE_STAGE_SCHEMAS, key)
    return schemas


def get_value_schemas(key: str) -> list[type[Schema]]:
    """Return the schemas that constrain the values of the dict at the dotted `key`, but make no key valid."""
    return match_schemas(_VALUE_SCHEMAS, key)


def get_valid_keys(config: Config, key: str, settings: Mapping[str, Any]) -> set[str]:
    """Return the keys that the section schemas and the `type` declare for `settings`, the dict at `key` of `config`."""
    section_keys = (schema.get_keys() for schema in get_section_schemas(config, key))
    return set(get_component_parameters(settings)).union(*section_keys)
