"""Stop a run that has diverged, before it saves non-finite weights."""

import math
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ga_plugin.errors import InputError
from ga_plugin.registry import HOOKS

# In float16, a loss scaler skips a step that overflows. More consecutive overflows than this mean divergence.
MAX_OVERFLOWS = 20


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Raises an `InputError` for a non-finite loss. With a loss scaler, it allows `MAX_OVERFLOWS` consecutive ones."""

    _overflow_count = 0

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._overflow_count = 0 if math.isfinite(outputs['loss'].item()) else self._overflow_count + 1
        scaler = getattr(runner.optim_wrapper, 'loss_scaler', None)
        if self._overflow_count > (MAX_OVERFLOWS if scaler and scaler.is_enabled() else 0):
            non_finite_names = [name for name, value in outputs.items() if 'loss' in name and not value.isfinite()]
            name = next((name for name in non_finite_names if name != 'loss'), 'loss')
            raise make_divergence_error(runner, f'{name} is {outputs[name].item()}')


def make_divergence_error(runner: Runner, symptom: str) -> InputError:
    """Return an error that starts with `symptom` and names the step, the lr and the last checkpoint."""
    learning_rate = max(runner.optim_wrapper.get_lr()['lr'])
    last_path = runner.message_hub.get_info('last_ckpt')  # of this run, not of a previous one in the work directory
    checkpoint_hint = f' The last good checkpoint is {last_path}.' if last_path else ''
    return InputError(
        f'{symptom} at step {runner.iter + 1}. The likely cause is that the learning rate, {learning_rate:.3g}, is too '
        f'high for the batch size: lower optim_wrapper.optimizer.lr, or set optim_wrapper.clip_grad.{checkpoint_hint}'
    )
