"""One progress bar for a run, and a line for each validation."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

METRIC_LABELS = {'bbox_mAP': 'AP', 'bbox_mAP_50': 'AP50', 'segm_mAP': 'mask AP', 'mAP': 'mAP', 'AR@300': 'AR@300'}
REDRAW_INTERVAL_SECONDS = 0.25  # on a terminal or in a notebook
LINE_INTERVAL_SECONDS = 120  # in a pipe or a file


class ProgressBar:
    """A progress bar on stderr or in a notebook. It has no refresh thread, which could hold a lock during a fork.

    Args:
        description: The text before the bar.
        total: The number of steps, or None if it is unknown.
    """

    def __init__(self, description: str, total: int | None):
        columns = TextColumn('{task.description}', markup=False), BarColumn(), MofNCompleteColumn()
        console = Console(stderr=True)
        self._progress = Progress(
            *columns,
            TimeRemainingColumn(),
            TextColumn('left'),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=Console().is_terminal,
            disable=console.is_jupyter or not console.is_terminal,
        )
        self._task_id = self._progress.add_task(description, total=total)
        self._last_draw_time = time.monotonic()
        self._notebook_output: Any = None

    def __enter__(self) -> 'ProgressBar':
        if self._progress.console.is_jupyter:  # rich's own live display would need ipywidgets
            from IPython.display import display

            self._notebook_output = display(self._progress.make_tasks_table(self._progress.tasks), display_id=True)
        self._progress.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self._notebook_output:
            self._notebook_output.update(self._progress.make_tasks_table(self._progress.tasks))
        elif not self._progress.disable:
            self._progress.stop()

    def update(self, **changes: Any) -> None:
        """Set `advance`, `completed`, `total` or `description`, and redraw if the interval has elapsed."""
        self._progress.update(self._task_id, **changes)
        prints_lines = self._progress.disable and not self._notebook_output
        if time.monotonic() - self._last_draw_time < (
            LINE_INTERVAL_SECONDS if prints_lines else REDRAW_INTERVAL_SECONDS
        ):
            return
        self._last_draw_time = time.monotonic()
        task = self._progress.tasks[0]
        if prints_lines:
            eta_text = f', {timedelta(seconds=task.time_remaining)} left' if task.time_remaining else ''
            self._progress.console.out(f'{task.description}: {task.percentage:.0f}%{eta_text}', highlight=False)
        elif self._notebook_output:
            self._notebook_output.update(self._progress.make_tasks_table([task]))
        else:
            self._progress.refresh()


class _ProgressHook(Hook):
    def __init__(self, bar: ProgressBar):
        self.bar = bar

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.bar.update(description='Training', completed=runner.iter + 1, total=runner.max_iters)

    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.bar.update(description=f'Validating {batch_idx + 1}/{len(runner.val_dataloader)}')

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.bar.update(description='Testing', completed=batch_idx + 1, total=len(runner.test_dataloader))

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        values = {name.rpartition('/')[2]: value for name, value in (metrics or {}).items()}
        scores = ', '.join(f'{label} {values[name]:.3f}' for name, label in METRIC_LABELS.items() if name in values)
        print(f'Step {runner.iter:,} of {runner.max_iters:,}: {scores or "validated"}', flush=True)


@contextmanager
def show_progress(runner: Runner) -> Iterator[None]:
    """Show a progress bar for `runner` on the main process. With --verbose, the log shows the progress instead."""
    if runner.cfg.get('verbose') or not is_main_process():
        yield
        return
    with ProgressBar('Starting', None) as bar:
        runner.register_hook(_ProgressHook(bar))
        yield
