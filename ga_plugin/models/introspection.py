"""Query the registries for component names, constructor parameters and defaults."""

import inspect
from collections.abc import Mapping
from typing import Any

import mmdet.registry
from mmengine.registry import Registry

import ga_plugin.registry
from ga_plugin.models.head_settings import DEFAULTS_BY_TYPE
from ga_plugin.utils.config_tree import get_type_name
from ga_plugin.utils.validation import get_constructor_parameters


def get_registered_components(*registry_names: str) -> dict[str, Any]:
    """Return the components of `registry_names`, such as 'MODELS', by config `type`. The default is all registries."""
    components: dict[str, Any] = {}
    for module, prefix in ((mmdet.registry, ''), (ga_plugin.registry, 'ga_plugin.')):
        for name, registry in vars(module).items():
            if isinstance(registry, Registry) and (name in registry_names or not registry_names):
                registry.import_from_location()
                entries = registry.module_dict if prefix else registry.root.module_dict | registry.module_dict
                components |= {prefix + type_name: component for type_name, component in entries.items()}
    return components


def get_component_class(component_cfg: Mapping[str, Any]) -> type | None:
    """Return the class that `component_cfg` builds, or None if its `type` is not a registered class."""
    component = component_cfg.get('type')
    if isinstance(component, str):
        component = get_registered_components().get(get_type_name(component_cfg))
    return component if inspect.isclass(component) else None


def get_component_parameters(component_cfg: Mapping[str, Any]) -> dict[str, inspect.Parameter]:
    """Return the constructor parameters of the class of `component_cfg`. The dict is empty if the class is unknown."""
    component_class = get_component_class(component_cfg)
    return get_constructor_parameters(component_class.__mro__) if component_class else {}


def fill_defaults(component_cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `component_cfg` with the default of each constructor parameter that it omits."""
    parameters = get_component_parameters(component_cfg).values()
    settings = {param.name: param.default for param in parameters if param.default is not param.empty}
    settings.update(component_cfg)
    if head_defaults := DEFAULTS_BY_TYPE.get(get_type_name(component_cfg)):
        generator_defaults = {'type': 'ga_plugin.AnchorGenerator', **head_defaults.anchor_generator}
        settings['anchor_generator'] = generator_defaults | dict(settings['anchor_generator'] or {})
        settings['bbox_coder'] = head_defaults.bbox_coder | dict(settings['bbox_coder'] or {})
    return settings
