"""The components that `train` replaces or adds in any config. The packaged configs already name them."""

from mmengine.config import Config

from ga_plugin.utils.config_tree import add_hook, get_type_name, iter_nested_dicts


def replace_unsafe_components(config: Config) -> None:
    """Replace the checkpoint hook, assigners and RoI extractors of `config` by ours, and add `FiniteLossHook`."""
    # mmengine's hook writes checkpoints that torch 2.6 and later refuse to load.
    hook_cfg = config.get('default_hooks', {}).get('checkpoint', {'type': 'CheckpointHook', 'interval': 1})
    if get_type_name(hook_cfg) == 'CheckpointHook':
        config.merge_from_dict({'default_hooks.checkpoint': {**hook_cfg, 'type': 'ga_plugin.CheckpointHook'}})
    add_hook(config, 'ga_plugin.FiniteLossHook')
    # MMDetection's assigner labels crowd regions as background, and its RoI extractor overflows in float16.
    for component_cfg in iter_nested_dicts(config.model):
        if get_type_name(component_cfg) in ('MaxIoUAssigner', 'SingleRoIExtractor'):
            component_cfg['type'] = f'ga_plugin.{get_type_name(component_cfg)}'
