"""Build a config's components in its scope."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import DefaultScope

from ga_plugin.config.schemas import get_valid_keys
from ga_plugin.config.validation import REGISTRY_KEYS, get_config_dicts
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.models.introspection import get_component_class, get_registered_components
from ga_plugin.utils.config_tree import get_type_name


def use_default_scope(config: Config) -> AbstractContextManager[None]:
    """Set mmengine's process-wide default scope to `config.default_scope` for the duration of a `with` block.

    A runner needs the scope while it runs too: it builds schedulers, hooks' components and pipelines lazily.
    """
    return DefaultScope.overwrite_default_scope(config.get('default_scope', 'mmdet'))


@contextmanager
def convert_build_errors(config: Config) -> Iterator[None]:
    """Enter the scope of `config`, and convert the exceptions of its components' constructors to `InputError`.

    Third-party type names and arguments are checked only after a failure, because a config may name a component of
    another scope, and a constructor may consume `**kwargs` itself.
    """
    try:
        with use_default_scope(config):
            yield
    except InputError:
        raise
    except (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, KeyError):
            _check_type_names(config)
        if isinstance(error, TypeError):
            _check_argument_names(config, error)
        filename = Path(traceback.extract_tb(error.__traceback__)[-1].filename).name
        raise InputError(f'The config has an invalid setting: {filename} raised {error!r}') from error


def _check_type_names(config: Config) -> None:
    type_names = get_registered_components()
    for key, settings in get_config_dicts(config).items():
        type_name = get_type_name(settings)
        has_other_scope = '.' in type_name and not type_name.startswith('ga_plugin.')
        # A section that declares `type`, such as `nms`, does not look it up in a registry.
        if not type_name or type_name in type_names or has_other_scope or 'type' in get_valid_keys(config, key, {}):
            continue
        prefixed_name = f'ga_plugin.{type_name}'
        suggestion = suggest_nearest_name(type_name, [prefixed_name] if prefixed_name in type_names else type_names)
        raise InputError(f"{key}.type is '{type_name}', which is not a registered component.{suggestion}")


def _check_argument_names(config: Config, error: TypeError) -> None:
    for key, settings in get_config_dicts(config).items():
        if get_component_class(settings) is None:
            continue
        valid_keys = get_valid_keys(config, key, settings)
        for name in settings:
            # An undeclared argument that `error` does not mention may be valid: RPN discards its `**kwargs`.
            if name not in valid_keys | REGISTRY_KEYS and repr(name) in str(error):
                hint = suggest_nearest_name(name, valid_keys)
                raise InputError(f"{key}: {get_type_name(settings)} has no argument '{name}'.{hint}")
