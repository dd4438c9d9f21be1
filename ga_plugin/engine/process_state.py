"""Undo what a runner changes in its process, so that a notebook or a sweep can run many."""

import multiprocessing
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
import numpy as np
import torch
from torch.backends import cudnn

from ga_plugin.utils.compat import discard_new_global_instances


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore the random generators, the settings of `env_cfg` and `randomness`, and mmengine's global instances."""
    cuda_devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(cuda_devices))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        stack.callback(multiprocessing.set_start_method, multiprocessing.get_start_method(allow_none=True), force=True)
        stack.callback(setattr, cudnn, 'benchmark', cudnn.benchmark)
        stack.callback(setattr, cudnn, 'deterministic', cudnn.deterministic)
        if not torch.are_deterministic_algorithms_enabled():
            stack.callback(_disable_deterministic_algorithms)
        stack.enter_context(discard_new_global_instances())
        yield


def _disable_deterministic_algorithms() -> None:
    if torch.are_deterministic_algorithms_enabled():  # The setter imports PyTorch's compiler, which takes seconds.
        torch.use_deterministic_algorithms(False)
