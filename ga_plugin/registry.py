"""The plugin's child registries in mmengine's registry tree. A config selects them with the `ga_plugin.` prefix."""

from typing import Any, TypeVar

from mmengine import registry as root
from mmengine.registry import Registry

from ga_plugin.errors import InputError
from ga_plugin.utils.compat import ignore_unsupported_fused_option
from ga_plugin.utils.config_tree import get_type_name
from ga_plugin.utils.validation import build_constructor_schema, validate_settings

Component = TypeVar('Component')


def _build_child_registry(parent: Registry, modules: list[str]) -> Registry:
    return Registry(parent.name, parent=parent, scope='ga_plugin', locations=[f'ga_plugin.{name}' for name in modules])


MODELS = _build_child_registry(
    root.MODELS,
    [
        'models.backbones.timm_backbone',
        'models.data_preprocessor',
        'models.dense_heads.guided_retina_head',
        'models.dense_heads.guided_rpn_head',
        'models.detectors.feature_rcnn',
        'models.detectors.onnx_detector',
        'models.layers.winograd_conv',
        'models.losses.guided_losses',
        'models.necks.light_pyramid',
        'models.roi_heads.edge_roi_head',
        'models.roi_heads.proposal_scored_roi_heads',
        'models.roi_heads.roi_extractor',
    ],
)
TASK_UTILS = _build_child_registry(
    root.TASK_UTILS, ['models.task_modules.anchor_generator', 'models.task_modules.assigners']
)
WEIGHT_INITIALIZERS = _build_child_registry(root.WEIGHT_INITIALIZERS, ['models.backbones.hub_weights'])
DATASETS = _build_child_registry(root.DATASETS, ['datasets.coco_dataset', 'datasets.shapes_dataset'])
TRANSFORMS = _build_child_registry(
    root.TRANSFORMS, ['datasets.transforms.load_image', 'datasets.transforms.load_proposals']
)
METRICS = _build_child_registry(root.METRICS, ['evaluation.coco_metric', 'evaluation.proposal_metrics'])
HOOKS = _build_child_registry(
    root.HOOKS,
    [
        'engine.hooks.checkpoint_hook',
        'engine.hooks.feature_cache_hook',
        'engine.hooks.finite_loss_hook',
        'engine.hooks.proposal_hook',
    ],
)
OPTIM_WRAPPER_CONSTRUCTORS = _build_child_registry(root.OPTIM_WRAPPER_CONSTRUCTORS, ['engine.optimizers.constructor'])
OPTIM_WRAPPERS = _build_child_registry(root.OPTIM_WRAPPERS, ['engine.optimizers.amp_wrapper'])

# Any runner imports this module when it builds a `ga_plugin.` type, which is before it builds the optimizer.
ignore_unsupported_fused_option()


def build_component(component_class: type[Component], component_cfg: dict[str, Any], key: str) -> Component:
    """Validate and build `component_cfg`, which is at the config key `key` and must describe a `component_class`.

    Several of our type names are also MMDetection's, so a missing prefix would otherwise build MMDetection's class.
    """
    expected_type = f'ga_plugin.{component_class.__name__}'
    if get_type_name(component_cfg) not in ('', expected_type):
        raise InputError(f"{key}.type is '{component_cfg['type']}', but the guided head needs '{expected_type}'.")
    arguments = {name: value for name, value in component_cfg.items() if name != 'type'}
    validate_settings(build_constructor_schema(component_class.__mro__), arguments, key)
    return component_class(**arguments)
