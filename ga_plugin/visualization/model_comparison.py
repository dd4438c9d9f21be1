"""Plot the AP of several models by class, their differences and their latencies."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ga_plugin.evaluation.comparison import ComparisonRow
from ga_plugin.visualization.style import BLACK, MARKERS, create_figure, get_color

MAX_ROWS = 31  # the mean and the most frequent classes
ROW_HEIGHT = 0.16  # inches for each model
MAX_LABEL_LENGTH = 32


def plot_comparison(
    rows: Sequence[ComparisonRow], model_names: Sequence[str], latencies_ms: Sequence[float], path: Path
) -> None:
    """Write the figure to `path`. `model_names` and `latencies_ms` have one entry per model."""
    rows = rows[:MAX_ROWS]
    bar_height = 0.8 / len(model_names)
    with create_figure(path, 10, 1.6 + ROW_HEIGHT * len(model_names) * len(rows)) as figure:
        ap_axes, difference_axes = figure.subplots(1, 2, sharey=True)
        for index, (name, latency_ms) in enumerate(zip(model_names, latencies_ms, strict=True)):
            positions = np.arange(len(rows)) + (index + 0.5) * bar_height - 0.4
            aps = 100 * np.array([row.aps[index] for row in rows], float)
            color = get_color(index)
            ap_axes.barh(positions, aps, bar_height, color=color, label=f' {name}: {latency_ms:.0f} ms per image')
            for position, row in zip(positions, rows, strict=True):
                if row.aps[index] is None:
                    ap_axes.text(1, position, 'not evaluated', color=color, fontsize='x-small', va='center')
                if difference := row.differences[index]:
                    difference_axes.hlines(position, 100 * difference.lower, 100 * difference.upper, color=color)
                    difference_axes.plot(100 * difference.value, position, MARKERS[index % len(MARKERS)], color=color)
        labels = [f'{row.name[:MAX_LABEL_LENGTH]} ({row.box_count:,})' for row in rows]
        ap_axes.set_yticks(range(len(rows)), labels)
        ap_axes.set(xlabel='AP (%)', xlim=(0, 100), ylabel='class (boxes)', ylim=(len(rows) - 0.5, -0.5))
        difference_axes.axvline(0, color=BLACK, linewidth=0.8)
        difference_axes.set(xlabel='difference from the first model, 95% interval')
        figure.legend(loc='outside upper center', ncols=2)
