"""On SIGINT or SIGTERM, finish the current iteration, save a checkpoint, and then stop the run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.dist import all_reduce, is_distributed, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from ga_plugin.engine.hooks.checkpoint_hook import CheckpointHook, TrainingProgress
from ga_plugin.errors import Interrupted


class _DeferredSignalHook(Hook):
    """Defers a signal until the weights, the optimizer and the schedulers are at the same iteration.

    Distributed processes all-reduce their signals after each iteration, so that all stop together and rank 0 can save.
    """

    priority = 'LOWEST'

    def __init__(self) -> None:
        self.is_deferring = False
        self.received_signal: int | None = None
        self.progress: TrainingProgress | None = None

    def handle_signal(self, signum: int, frame: Any) -> None:
        if self.received_signal is None:
            self.received_signal = signum
            # The data loader's workers also get the signal, and PyTorch's SIGCHLD handler raises when one exits.
            if hasattr(signal, 'SIGCHLD'):
                signal.signal(signal.SIGCHLD, lambda *_: None)  # with SIG_DFL, Python reports a pending signal
            if not self.is_deferring:
                raise Interrupted(signum)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.is_deferring = True

    def before_val(self, runner: Runner) -> None:
        self.is_deferring = False
        if self.received_signal is not None:
            raise Interrupted(self.received_signal)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not isinstance(runner.train_loop, EpochBasedTrainLoop):
            self._record_progress(TrainingProgress(runner.epoch, runner.iter + 1))
        elif not self.end_of_epoch(runner.train_dataloader, batch_idx):  # there, the schedulers have not stepped yet
            self._record_progress(TrainingProgress(runner.epoch, runner.iter + 1, batch_idx + 1))

    def after_train_epoch(self, runner: Runner) -> None:
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            self._record_progress(TrainingProgress(runner.epoch + 1, runner.iter))

    def _record_progress(self, progress: TrainingProgress) -> None:
        self.progress = progress
        self.is_deferring = is_distributed()
        max_signal = torch.tensor([self.received_signal or 0])
        all_reduce(max_signal, 'max')
        if signum := int(max_signal):
            self.received_signal = signum
            raise Interrupted(signum)


@contextmanager
def save_on_signals(runner: Runner) -> Iterator[None]:
    """Handle SIGINT and SIGTERM while `runner` trains: save a checkpoint, and raise `Interrupted`."""
    checkpoint_hook = next((hook for hook in runner.hooks if isinstance(hook, CheckpointHook)), None)
    if checkpoint_hook is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal_hook = _DeferredSignalHook()
    runner.register_hook(signal_hook)
    previous_handlers = {
        signum: signal.signal(signum, signal_hook.handle_signal) for signum in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    except (Interrupted, RuntimeError):  # the latter if a data loader worker or another rank exited first
        if signal_hook.received_signal is None:
            raise
        if signal_hook.progress is None or not is_main_process():  # only rank 0 saves
            raise Interrupted(signal_hook.received_signal) from None
        if signal_hook.progress != checkpoint_hook.saved_progress:
            checkpoint_hook.save_checkpoint(runner, f'iter_{signal_hook.progress.iter}.pth', signal_hook.progress)
        path = checkpoint_hook.last_ckpt
        message = f'Stopped after step {signal_hook.progress.iter}, and saved {path}. It can be resumed.'
        raise Interrupted(signal_hook.received_signal, message) from None
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
