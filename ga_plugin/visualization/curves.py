"""Plot a run's losses and metrics to `curves.png`, after each evaluation and at the end. The report embeds the file."""

import math
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.ticker import LogLocator
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ga_plugin.checkpoint.work_dir import CURVES_FILENAME
from ga_plugin.visualization.style import MARKERS, create_figure, get_color

POINT_COUNT = 100  # per training curve; a point is the mean of the steps since the previous point
METRIC_KEYS = ('coco/bbox_mAP', 'coco/bbox_mAP_50', 'proposal/AR@100', 'proposal/AR@300', 'proposal/AR@1000')
LOC_MASK_KEYS = ('kept', 'centres_covered')
HISTORY_KEY = 'curves'  # in the message hub
PANEL_SIZE = 4.6  # inches

History = dict[str, dict[int, float]]  # log key -> step -> value


class CurvesHook(Hook):
    """Records and plots the curves. The history is in the message hub, so checkpoints store it for a resume."""

    def __init__(self) -> None:
        self._pending_values: dict[str, list[float]] = defaultdict(list)
        self._last_plotted_step: int | None = None

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        for key, tensor in outputs.items():
            if 'loss' in key or key in LOC_MASK_KEYS:
                value = tensor.item()
                if math.isfinite(value):
                    self._pending_values[key].append(value)
        if self.every_n_train_iters(runner, max(1, runner.max_iters // POINT_COUNT)):
            means = {key: statistics.fmean(values) for key, values in self._pending_values.items()}
            _record_values(runner, runner.iter + 1, means)
            self._pending_values.clear()

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        values = {key: float(value) for key, value in (metrics or {}).items() if key in METRIC_KEYS}
        _record_values(runner, runner.iter, values)
        self._last_plotted_step = runner.iter
        _plot_curves(runner)

    def after_train(self, runner: Runner) -> None:
        if self._last_plotted_step != runner.iter:
            _plot_curves(runner)


def group_curves(history: History) -> dict[str, list[str]]:
    """Return the keys of `history` to plot, by panel title. Empty panels are omitted."""
    panels = {
        'Losses': [key for key in history if 'loss' in key],
        'Location mask (training)': [key for key in LOC_MASK_KEYS if key in history],
        'Validation': [key for key in METRIC_KEYS if key in history],
    }
    return {title: keys for title, keys in panels.items() if keys}


def _record_values(runner: Runner, step: int, values: dict[str, float]) -> None:
    history = runner.message_hub.get_info(HISTORY_KEY, {})
    for key, value in values.items():
        history.setdefault(key, {})[step] = value
    runner.message_hub.update_info(HISTORY_KEY, history)


@master_only
def _plot_curves(runner: Runner) -> None:
    history = runner.message_hub.get_info(HISTORY_KEY, {})
    panels = group_curves(history)
    if not panels:  # resumed from a final checkpoint that has no history, such as MMDetection's
        return
    with create_figure(Path(runner.work_dir, CURVES_FILENAME), PANEL_SIZE * len(panels), PANEL_SIZE) as figure:
        (axes_row,) = figure.subplots(1, len(panels), squeeze=False)
        for axes, (title, keys) in zip(axes_row, panels.items(), strict=True):
            for index, key in enumerate(keys):
                style = {'marker': MARKERS[index % len(MARKERS)], 'markevery': 1 if key in METRIC_KEYS else 10}
                axes.plot(list(history[key]), list(history[key].values()), color=get_color(index), label=key, **style)
            axes.set(title=title, xlabel='step', xlim=(0, 1.02 * runner.max_iters))
            if title == 'Losses':
                axes.set_yscale('log')
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.yaxis.set_major_formatter('{x:g}')  # the default formatter needs mathtext, which is disabled
                axes.minorticks_off()
            else:
                axes.set_ylim(0, 1.02)
            axes.legend(loc='upper center', bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize='small')
