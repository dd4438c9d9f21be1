"""An optimizer with few parameter groups, so that a fused optimizer updates many tensors in one call."""

from logging import LogRecord
from typing import Any

from mmengine.logging import MMLogger
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn

from ga_plugin.registry import OPTIM_WRAPPER_CONSTRUCTORS

# mmengine copies a `custom_keys` rule's entries into the matching groups. This one marks a rule that sets no decay.
DEFAULT_DECAY_KEY = 'uses_default_decay'
NON_OPTIMIZER_KEYS = ('params', 'lr_mult', 'decay_mult', DEFAULT_DECAY_KEY)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FewGroupsConstructor(DefaultOptimWrapperConstructor):
    """Applies `paramwise_cfg` with mmengine's constructor, and merges the parameter groups that have equal options.

    One default differs from mmengine's: a bias, a normalization weight or any other parameter with fewer than two
    dimensions has no weight decay, unless a rule of `paramwise_cfg` sets its decay.
    """

    def add_params(self, params: list[dict[str, Any]], module: nn.Module, **_: Any) -> None:
        """Append the merged groups of the trainable parameters of `module` to `params`, by descending `lr`."""
        group_by_parameter: dict[nn.Parameter, dict[str, Any]] = {}
        for group in self._build_mmengine_groups(module):
            group_by_parameter.setdefault(group['params'][0], group)  # a shared parameter occurs several times

        merged_groups: dict[tuple[str, bool], dict[str, Any]] = {}
        for parameter, group in group_by_parameter.items():
            if not parameter.requires_grad:
                continue
            options = {key: value for key, value in self.optimizer_cfg.items() if key in ('lr', 'weight_decay')}
            options |= {key: value for key, value in group.items() if key not in NON_OPTIMIZER_KEYS}
            is_flat = parameter.dim() < 2
            if is_flat and ('weight_decay' not in group or group.get(DEFAULT_DECAY_KEY)):
                options['weight_decay'] = 0.0
            # A checkpoint stores the optimizer's state by position, so this partition and its order must not change.
            group_key = (repr(sorted(options.items())), is_flat)
            merged_groups.setdefault(group_key, {'params': [], **options})['params'].append(parameter)
        params.extend(sorted(merged_groups.values(), key=lambda group: -group.get('lr', 0)))

    def _build_mmengine_groups(self, module: nn.Module) -> list[dict[str, Any]]:
        """One group for each parameter."""
        custom_keys = {
            key: {**key_cfg, DEFAULT_DECAY_KEY: 'decay_mult' not in key_cfg and 'weight_decay' not in key_cfg}
            for key, key_cfg in self.paramwise_cfg.get('custom_keys', {}).items()
        }
        paramwise_cfg = {**self.paramwise_cfg, 'custom_keys': custom_keys}
        constructor = DefaultOptimWrapperConstructor({'optimizer': self.optimizer_cfg}, paramwise_cfg)
        groups: list[dict[str, Any]] = []
        logger = MMLogger.get_current_instance()
        logger.addFilter(_reject_record)  # mmengine logs a warning for each frozen parameter
        try:
            constructor.add_params(groups, module)
        finally:
            logger.removeFilter(_reject_record)
        return groups


def _reject_record(record: LogRecord) -> bool:
    return False
