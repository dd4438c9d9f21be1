"""Plot a guided head's outputs: its maps by level, then its anchors, sampling points and proposals."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import SubFigure
from numpy.typing import NDArray
from torch import Tensor

from ga_plugin.visualization.canvas import create_thumbnail, plot_boxes, plot_image
from ga_plugin.visualization.head_outputs import HeadOutputs
from ga_plugin.visualization.style import BLUE, SKY_BLUE, VERMILION, YELLOW, create_figure

FIGURE_WIDTH = 13  # inches
MAX_ASPECT_RATIO = 1.4  # a panel's height / width


class MapStyle(NamedTuple):
    """The label and the color bar of one row of maps."""

    label: str
    colormap: str | Colormap
    value_range: tuple[float, float]
    ticks: dict[float, str]


# The keys are fields of `LevelMaps`.
MAP_STYLES = {
    'loc_scores': MapStyle('location probability', 'viridis', (0, 1), {0: '0', 0.5: '0.5', 1: '1'}),
    'log_ratios': MapStyle('shape at kept cells', 'PuOr', (-2, 2), {-2: 'wide, 4:1', 0: 'square', 2: 'tall, 1:4'}),
    'region_labels': MapStyle(
        'training regions',
        ListedColormap([SKY_BLUE, YELLOW, VERMILION]),
        (-0.5, 2.5),
        {0: 'outside', 1: 'ignore', 2: 'center'},
    ),
}


def plot_guided_anchors(
    outputs: HeadOutputs,
    bgr: NDArray[np.uint8],
    output_path: Path,
    max_boxes: int,
    gt_bboxes: Tensor | None = None,
    plain_proposals: Tensor | None = None,
) -> None:
    """Plot `outputs` over the image `bgr`, [H, W, 3], and save the figure to `output_path`.

    Args:
        max_boxes: The number of anchors or proposals in each panel.
        gt_bboxes: [G, 4] as xyxy, which are added to each panel.
        plain_proposals: [N, 4] as xyxy, from a second model, which get a panel of their own.
    """
    height, width = bgr.shape[:2]
    # A grayscale background keeps the overlays distinguishable.
    background = np.repeat(create_thumbnail(bgr).mean(axis=2, keepdims=True), 3, axis=2).astype(np.uint8)
    panels = {'guided anchors': outputs.anchors, 'guided proposals': outputs.proposals}
    if plain_proposals is not None:
        panels['plain proposals'] = plain_proposals
    map_names = [name for name in MAP_STYLES if getattr(outputs.levels[0], name) is not None]

    aspect_ratio = min(height / width, MAX_ASPECT_RATIO)
    heights = [
        len(map_names) * ((FIGURE_WIDTH - 2) / len(outputs.levels) * aspect_ratio + 0.1) + 0.5,
        FIGURE_WIDTH / (len(panels) + 1) * aspect_ratio + 0.8,
    ]
    with create_figure(output_path, FIGURE_WIDTH, sum(heights)) as figure:
        map_figure, box_figure = np.ravel(figure.subfigures(2, height_ratios=heights))  # type: ignore[arg-type]
        if map_names:
            _plot_maps(map_figure, outputs, map_names, background, width, height)
        _plot_box_panels(box_figure, outputs, panels, max_boxes, gt_bboxes, background, width, height)


def _plot_maps(
    figure: SubFigure, outputs: HeadOutputs, map_names: list[str], background: NDArray[Any], width: int, height: int
) -> None:
    axes_grid = figure.subplots(len(map_names), len(outputs.levels), squeeze=False)
    for axes_row, name in zip(axes_grid, map_names, strict=True):
        label, colormap, (vmin, vmax), ticks = MAP_STYLES[name]
        for axes, level in zip(axes_row, outputs.levels, strict=True):
            values = getattr(level, name).numpy()
            if name == 'log_ratios':
                values = np.ma.masked_where(~level.loc_mask.numpy(), values)
                plot_image(axes, background, width, height, alpha=0.7)
            heatmap = axes.imshow(values, colormap, vmin=vmin, vmax=vmax, extent=level.extent, interpolation='nearest')
            plot_image(axes, None, width, height)
        axes_row[0].set_ylabel(label)
        colorbar = figure.colorbar(heatmap, ax=axes_row, pad=0.01, aspect=12, shrink=0.85)
        colorbar.set_ticks(list(ticks), labels=list(ticks.values()))
    for axes, level in zip(axes_grid[0], outputs.levels, strict=True):
        axes.set_title(f'stride {level.stride}: {int(level.loc_mask.sum()):,} cells kept', fontsize='medium')


def _plot_box_panels(
    figure: SubFigure,
    outputs: HeadOutputs,
    panels: dict[str, Tensor],
    max_boxes: int,
    gt_bboxes: Tensor | None,
    background: NDArray[Any],
    width: int,
    height: int,
) -> None:
    anchor_axes, adaption_axes, *proposal_axes = figure.subplots(1, len(panels) + 1)
    for axes, (name, bboxes) in zip([anchor_axes, *proposal_axes], panels.items(), strict=True):
        plot_image(axes, background, width, height)
        top_bboxes = bboxes[:max_boxes]
        handles = [plot_boxes(axes, top_bboxes, SKY_BLUE, 0.9, label='anchor or proposal')]
        if gt_bboxes is not None:
            handles.append(plot_boxes(axes, gt_bboxes, YELLOW, 1.8, label='ground truth'))
        axes.set_title(f'{name}: top {len(top_bboxes)} of {len(bboxes):,}', fontsize='medium')
    plot_boxes(anchor_axes, outputs.cell_anchors, VERMILION, 2.2)
    plot_image(adaption_axes, background, width, height, alpha=0.6)
    handles += _plot_sampling_points(adaption_axes, outputs)
    figure.legend(handles=handles, loc='outside lower center', ncols=5)


def _plot_sampling_points(axes: Axes, outputs: HeadOutputs) -> list[Any]:
    """Zoom `axes` in on the selected cell's anchors and sampling points, and return the legend handles."""
    handles = [
        plot_boxes(axes, outputs.cell_anchors, VERMILION, 2.2, label='selected anchor'),
        *axes.plot(*outputs.regular_points.T, '+', color='black', markersize=9, label='regular 3x3 grid'),
        *axes.plot(*outputs.adapted_points.T, 'o', color=BLUE, mec='white', markersize=6, label='sampling points'),
    ]
    points = torch.cat([outputs.cell_anchors.view(-1, 2), outputs.adapted_points, outputs.regular_points])
    min_xy, max_xy = points.aminmax(dim=0)
    center = (min_xy + max_xy) / 2
    image_size = torch.tensor([axes.get_xlim()[1], axes.get_ylim()[0]])
    half_size = 0.65 * image_size * ((max_xy - min_xy) / image_size).max()
    left, top = (center - half_size).tolist()
    right, bottom = (center + half_size).tolist()
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_title(f'feature adaption, stride {outputs.cell_stride}', fontsize='medium')
    return handles
