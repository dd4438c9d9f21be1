from types import SimpleNamespace

import pytest
import torch

from ga_plugin.engine.hooks.finite_loss_hook import MAX_OVERFLOWS, FiniteLossHook
from ga_plugin.errors import InputError


def test_under_a_loss_scaler_only_many_consecutive_overflows_end_the_run():
    wrapper = SimpleNamespace(loss_scaler=SimpleNamespace(is_enabled=lambda: True), get_lr=lambda: dict(lr=[0.1]))
    runner = SimpleNamespace(optim_wrapper=wrapper, iter=0, message_hub=SimpleNamespace(get_info=lambda _: None))
    hook = FiniteLossHook()
    for loss in [*[torch.inf] * MAX_OVERFLOWS, 1, *[torch.nan] * MAX_OVERFLOWS]:
        hook.after_train_iter(runner, 0, outputs=dict(loss=torch.tensor(loss)))
    with pytest.raises(InputError, match='loss is inf'):
        hook.after_train_iter(runner, 0, outputs=dict(loss=torch.tensor(torch.inf)))
