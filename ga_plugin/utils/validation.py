"""Validate config dicts and constructor arguments against pydantic schemas, and report errors by config key."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import dropwhile
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import Field, ValidationError

from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.utils.config_tree import iter_keyed_dicts
from ga_plugin.utils.library_schemas import COMPONENT_SCHEMAS, SECTION_SCHEMAS, match_schemas
from ga_plugin.utils.setting_types import (
    Boolean,
    Integer,
    NonString,
    OpenSchema,
    PositiveInt,
    PositiveInts,
    Schema,
    Seed,
    UnitFloat,
    define_schema,
)

Constructor = TypeVar('Constructor', bound=Callable[..., None])
SchemaT = TypeVar('SchemaT', bound=Schema)

_API_ARGUMENTS = define_schema(
    Schema,
    **dict.fromkeys(
        ('batch_size', 'epochs', 'image_size', 'max_iters', 'num_proposals', 'tile_size'), PositiveInt | None
    ),
    **dict.fromkeys(('amp', 'auto_scale_lr', 'verbose'), Boolean),
    frame_stride=PositiveInt,
    input_size=PositiveInts | None,
    pos_iou_thr=UnitFloat | None,
    score_thr=UnitFloat,
    seed=Seed | None,
    split=Annotated[Literal['train', 'val', 'test', 'all', None], Field(description="'train', 'val', 'test' or 'all'")],
    split_seed=Integer,
    tile=Boolean | None,
)


def validate_settings(schema: type[SchemaT], settings: Any, key: str) -> SchemaT:
    """Return `settings`, the dict at the dotted config `key`, as an instance of `schema`, or raise `InputError`."""
    if not isinstance(settings, Mapping):
        raise InputError(f'{key} must be a dict, not {settings!r}.')
    try:
        return schema.model_validate(dict(settings))
    except ValidationError as error:
        name = str(error.errors()[0]['loc'][0])
    fields = {field.alias or field_name: field for field_name, field in schema.model_fields.items()}
    if name not in fields:
        raise InputError(f"{key} has no key '{name}'.{suggest_nearest_name(name, fields)}")
    field = fields[name]
    full_key = f'{key}.{name}'.lstrip('.')
    if get_origin(field.annotation) is Literal and not field.description:
        raise InputError(f'{full_key} is {settings[name]!r}, but this component supports only {field.default!r}.')
    expected = field.description or _describe_type(field.annotation)
    raise InputError(f'{full_key} must be {expected}, not {settings[name]!r}.')


def validate_api_arguments(arguments: Mapping[str, Any]) -> None:
    """Validate `arguments`, the scalar values that a caller passes to an API function, by name."""
    validate_settings(_API_ARGUMENTS, arguments, '')


def validate_arguments(key: str) -> Callable[[Constructor], Constructor]:
    """Return a decorator that validates a constructor's arguments against its annotations and its base classes'.

    It covers components that are built without our commands. `key` is the component's name in error messages.
    """

    def decorate(constructor: Constructor) -> Constructor:
        _, *parameter_names = inspect.signature(constructor).parameters

        @functools.wraps(constructor)
        def validate_and_construct(self: Any, *args: Any, **kwargs: Any) -> None:
            arguments = dict(zip(parameter_names, args, strict=False), **kwargs)
            # Skip the subclasses of the class that defines `constructor`: they may have other signatures.
            mro = dropwhile(lambda cls: vars(cls).get('__init__') is not validate_and_construct, type(self).__mro__)
            validate_settings(build_constructor_schema(tuple(mro)), arguments, key)
            for nested_key, settings in iter_keyed_dicts(arguments, key):
                for table in (COMPONENT_SCHEMAS, SECTION_SCHEMAS):
                    for schema in match_schemas(table, nested_key):
                        validate_settings(schema, settings, nested_key)
            constructor(self, *args, **kwargs)

        return cast(Constructor, validate_and_construct)

    return decorate


def get_constructor_parameters(mro: Sequence[type]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of the class with the method resolution order `mro`.

    A constructor with `**kwargs` is assumed to pass them to the next class.
    """
    named_parameters: dict[str, inspect.Parameter] = {}
    for cls in mro[:-1]:
        if '__init__' not in vars(cls):
            continue
        _, *parameters = inspect.signature(vars(cls)['__init__']).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                named_parameters.setdefault(parameter.name, parameter)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return named_parameters


@functools.cache
def build_constructor_schema(mro: tuple[type, ...]) -> type[Schema]:
    """Return the schema of the keyword arguments of the class with the method resolution order `mro`.

    Every key is optional, because a parent component may supply it. The schema of a third-party class is open, because
    its constructor may consume `**kwargs` itself.
    """
    is_plugin_class = mro[0].__module__.startswith('ga_plugin.')
    key_types = {}
    for name, parameter in get_constructor_parameters(mro).items():
        if is_plugin_class and parameter.annotation is bool:
            key_types[name] = Boolean
        elif is_plugin_class and _describe_type(parameter.annotation):
            key_types[name] = parameter.annotation
        else:
            key_types[name] = infer_type(parameter.default, parameter)
    return define_schema(Schema if is_plugin_class else OpenSchema, **key_types)


def infer_type(example: Any, parameter: inspect.Parameter | None) -> Any:
    """Return the type of a setting that has no constrained annotation, from an `example` value such as its default.

    `parameter` is the constructor parameter that receives the setting, if it is known.
    """
    # For example, FPN's `add_extra_convs` defaults to False and accepts 'on_input'.
    if parameter is not None and re.search(r'\bstr\b', str(parameter.annotation)):
        return Any
    if isinstance(example, bool):
        return Boolean | None
    return NonString if isinstance(example, int | float) else Any


def _describe_type(annotation: Any) -> str:
    """Return the description of a constrained type, or of a list or union that contains one. Otherwise return ''."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return getattr(arguments[-1], 'description', None) or _describe_type(arguments[0])
    if origin in (list, Sequence) and (item_description := _describe_type(arguments[0])):
        return f'a list whose items are each {item_description}'
    if origin in (Union, UnionType):
        descriptions = [description for description in map(_describe_type, arguments) if description]
        if descriptions and NoneType in arguments:
            descriptions.append('None')
        return ', or '.join(descriptions)
    return ''
