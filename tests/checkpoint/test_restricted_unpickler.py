import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer

from ga_plugin.checkpoint.restricted_unpickler import load_weights_only


class PicklePayload:
    def __reduce__(self):
        return os.mkdir, ('payload_executed',)


@pytest.mark.parametrize('is_zip', [True, False])
def test_tensors_and_builtin_types_load_and_no_code_runs(is_zip):
    weights = dict(
        torch.nn.BatchNorm1d(3).state_dict(), half=torch.rand(2, 3).bfloat16().T, bias=torch.nn.Parameter(torch.ones(2))
    )
    builtin_values = dict(text='a', numbers=[1, 2.5, None, (True,)], milestones=Counter([8, 11]))
    objects = dict(payload=PicklePayload(), log=HistoryBuffer([1.0], [1]), array=np.ones(2), function=os.mkdir)
    torch.save(dict(state_dict=weights, meta=builtin_values | objects), 'a.pth', _use_new_zipfile_serialization=is_zip)
    loaded = load_weights_only('a.pth')
    torch.testing.assert_close(loaded['state_dict'], weights, rtol=0, atol=0)
    assert loaded['meta'] == builtin_values
    assert not Path('payload_executed').exists()


@pytest.mark.filterwarnings('ignore')
def test_torchscript_and_pickled_modules_are_rejected():
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), 'script.pth')
    torch.save(torch.nn.ReLU(), 'module.pth', _use_new_zipfile_serialization=False)
    for name in ('script.pth', 'module.pth'):
        with pytest.raises(pickle.UnpicklingError):
            load_weights_only(name)
