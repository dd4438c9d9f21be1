"""Plot a dataset's box shapes with the anchor shapes, and the anchor recall of each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from torch import Tensor

from ga_plugin.config.anchor_search import IOU_THRESHOLDS, AnchorFit
from ga_plugin.visualization.fonts import select_font
from ga_plugin.visualization.style import BLUE, VERMILION, create_figure

ANCHOR_STYLES = {'config': (VERMILION, 'X'), 'fitted': (BLUE, 'o')}  # color and marker
DENSITY_COLORMAP = LinearSegmentedColormap.from_list('boxes', ['#dddddd', '#222222'])
MAX_CLASSES = 12
MAX_NAME_LENGTH = 24


def plot_anchor_fit(
    box_sizes: Tensor, fits: dict[str, AnchorFit], class_masks: Sequence[tuple[str, Tensor]], output_path: Path
) -> None:
    """Plot both panels, and save the figure to `output_path`.

    Args:
        box_sizes: [G, 2]: the width and height of each gt bbox.
        fits: The shapes and IoUs of the 'config' anchors and, optionally, of the 'fitted' ones.
        class_masks: Pairs of a name and a [G] mask: all boxes first, then the classes by descending frequency.
    """
    with create_figure(output_path, 13, 5) as figure:
        shape_axes, recall_axes = figure.subplots(1, 2, width_ratios=[1.3, 1])
        _plot_shapes(shape_axes, box_sizes, fits)
        _plot_class_recalls(recall_axes, class_masks[: MAX_CLASSES + 1], fits)
        figure.legend(loc='outside lower center', ncols=7, fontsize='small')


def _compute_log_shapes(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return log2 of sqrt(area) and log2 of height / width, each [N], for `sizes` of [N, 2]."""
    log_widths, log_heights = sizes.log2().unbind(1)
    return (log_widths + log_heights) / 2, log_heights - log_widths


def _plot_shapes(axes: Axes, box_sizes: Tensor, fits: dict[str, AnchorFit]) -> None:
    all_sizes = torch.cat([box_sizes, *(fit.sizes for fit in fits.values())])
    limits = [(float(values.min()) - 0.5, float(values.max()) + 0.5) for values in _compute_log_shapes(all_sizes)]
    log_scales, log_ratios = _compute_log_shapes(box_sizes)
    counts, *bin_edges = np.histogram2d(log_scales.numpy(), log_ratios.numpy(), bins=60, range=limits)
    heatmap = axes.pcolormesh(*bin_edges, counts.T, norm=LogNorm(1, max(counts.max(), 10)), cmap=DENSITY_COLORMAP)
    axes.figure.colorbar(heatmap, label='boxes', format='%g', pad=0.01).minorticks_off()
    for name, fit in fits.items():
        color, marker = ANCHOR_STYLES[name]
        log_shapes = _compute_log_shapes(fit.sizes)
        axes.plot(*log_shapes, marker, color=color, mec='white', markersize=8, label=f'{name} anchors')
    min_log_scale = np.log2(fits['config'].smallest_area) / 2
    axes.axvline(min_log_scale, color=VERMILION, linestyle=':', label="minimum box size for the config's anchors")
    x_ticks, y_ticks = (range(int(np.ceil(low)), int(np.floor(high)) + 1) for low, high in limits)
    axes.set_xticks(x_ticks, [f'{2.0**exponent:g}' for exponent in x_ticks])
    axes.set_yticks(y_ticks, [f'{2**-exponent}:1' if exponent < 0 else f'1:{2**exponent}' for exponent in y_ticks])
    axes.set(xlim=limits[0], xlabel='size: √area in pixels, at the training resolution', ylabel='width : height')
    axes.set_title('Boxes and anchors')


def _plot_class_recalls(axes: Axes, class_masks: Sequence[tuple[str, Tensor]], fits: dict[str, AnchorFit]) -> None:
    positions = np.arange(len(class_masks))
    bar_height = 0.8 / len(fits)
    for index, (name, fit) in enumerate(fits.items()):
        color, _ = ANCHOR_STYLES[name]
        for threshold, alpha in zip(IOU_THRESHOLDS, (0.45, 1), strict=True):
            recalls = [100 * fit.compute_recall(threshold, mask) for _, mask in class_masks]
            style: dict[str, Any] = {'color': color, 'alpha': alpha, 'label': f'{name}, IoU {threshold}'}
            bars = axes.barh(positions - 0.4 + (index + 0.5) * bar_height, recalls, 0.92 * bar_height, **style)
            if threshold == min(IOU_THRESHOLDS):
                axes.bar_label(bars, fmt='%.0f', padding=2, fontsize='small')
    tick_labels = [f'{select_font(name[:MAX_NAME_LENGTH])[1]} ({int(mask.sum()):,})' for name, mask in class_masks]
    axes.set_yticks(positions, tick_labels)
    axes.set(xlim=(0, 108), ylim=(len(class_masks) - 0.5, -0.5), xlabel='% of boxes', title='Anchor recall')
