"""Constrained types for the arguments of registered components and the values in a config.

The `description` of a type completes the error message "KEY must be ...".
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model


def _reject_string(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError('unexpected string')
    return value


# pydantic's own bool parses 'no' as False, but the component would receive the string, which is truthy.
Boolean = Annotated[bool, BeforeValidator(_reject_string), Field(description='True or False')]
# For a library's argument with a numeric default. Many of those also accept a tuple or None.
NonString = Annotated[Any, BeforeValidator(_reject_string), Field(description='a number')]
PathString = Annotated[str, Field(strict=True, description='a path')]

Number = Annotated[float, Field(strict=True, allow_inf_nan=False, description='a number')]
PositiveFloat = Annotated[Number, Field(gt=0, description='a positive number')]
NonNegativeFloat = Annotated[Number, Field(ge=0, description='a number of 0 or more')]
UnitFloat = Annotated[Number, Field(ge=0, le=1, description='a number from 0 to 1')]
PositiveUnitFloat = Annotated[Number, Field(gt=0, le=1, description='a number above 0 and up to 1')]

Integer = Annotated[int, Field(strict=True, description='an integer')]
PositiveInt = Annotated[Integer, Field(ge=1, description='an integer of 1 or more')]
NonNegativeInt = Annotated[Integer, Field(ge=0, description='an integer of 0 or more')]
CountLimit = Annotated[PositiveInt | Literal[-1], Field(description='an integer of 1 or more, or -1 for no limit')]
Seed = Annotated[NonNegativeInt, Field(lt=2**32, description='an integer from 0 to 4294967295')]

PositiveFloats = Annotated[Sequence[PositiveFloat], Field(min_length=1, description='a list of positive numbers')]
PositiveInts = Annotated[Sequence[PositiveInt], Field(min_length=1, description='a list of positive integers')]
UnitFloats = Annotated[Sequence[UnitFloat], Field(min_length=1, description='a list of numbers from 0 to 1')]


class Schema(BaseModel):
    """The valid keys of one dict in a config, and their types. A nested dict has its own schema."""

    model_config = ConfigDict(extra='forbid', frozen=True, defer_build=True)

    @classmethod
    def get_keys(cls) -> set[str]:
        """Return the config keys that this schema declares."""
        return {field.alias or name for name, field in cls.model_fields.items()}


class OpenSchema(Schema):
    """A schema for a dict whose reader may accept further keys."""

    model_config = ConfigDict(extra='ignore')


def define_schema(base: type[Schema] = OpenSchema, /, *untyped_keys: str, **key_types: Any) -> type[Schema]:
    """Return a subclass of `base` with optional keys: `untyped_keys` of any type, and `key_types`."""
    annotations = dict.fromkeys(untyped_keys, Any) | key_types
    # Aliases allow keys that are invalid as pydantic field names, such as 'copy' or 'model_name'.
    fields: dict[str, Any] = {
        f'field_{key}': (annotation, Field(None, alias=key)) for key, annotation in annotations.items()
    }
    return create_model(base.__name__, __base__=base, **fields)
