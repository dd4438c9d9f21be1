"""Plot SiamRPN's anchors on the search image."""

from collections.abc import Sequence
from pathlib import Path

from ga_plugin.datasets.io.images import fit_range_to_files, read_image
from ga_plugin.errors import InputError
from ga_plugin.models.task_modules.anchor_generator import AnchorGenerator
from ga_plugin.visualization.canvas import create_thumbnail, plot_boxes, plot_image
from ga_plugin.visualization.style import BLUE, VERMILION, YELLOW, create_figure, get_color

MAX_ANCHORS = 200_000  # the outlines form a solid fill at far lower counts
MAX_LEGEND_ENTRIES = 16


def plot_siamrpn_anchors(
    generator: AnchorGenerator,
    score_size: int,
    input_size: int,
    output_path: Path,
    image_path: Path | None = None,
    anchor_index: int = 0,
    cell: Sequence[int] | None = None,
) -> None:
    """Plot the anchors of `generator`, and save the figure to `output_path`.

    Args:
        score_size: The side of the score map, in cells.
        input_size: The side of the search image, in pixels.
        image_path: The background image.
        anchor_index: The anchor to highlight if `cell` is None.
        cell: The (column, row) of the cell whose anchors are highlighted.
    """
    anchors = generator.siamrpn_anchors(score_size, corners=True).numpy() + (input_size + 1) / 2
    if input_size < 1:
        raise InputError(f'--input-size is {input_size}; expected 1 or more.')
    if len(anchors) > MAX_ANCHORS:
        raise InputError(f'--score-size {score_size} gives {len(anchors):,} anchors; expected at most {MAX_ANCHORS:,}.')
    if cell and not all(0 <= coordinate < score_size for coordinate in cell):
        raise InputError(f'--cell is {cell[0]} {cell[1]}; expected a column and a row from 0 to {score_size - 1}.')
    if not 0 <= anchor_index < len(anchors):
        raise InputError(f'--anchor is {anchor_index}; expected an index from 0 to {len(anchors) - 1}.')
    cell_count = score_size**2
    highlighted_inds = range(cell[1] * score_size + cell[0], len(anchors), cell_count) if cell else [anchor_index]
    rgb = create_thumbnail(read_image(image_path, fit_range_to_files([image_path]))) if image_path else None

    with create_figure(output_path, 7, 7.6) as figure:
        axes = figure.subplots()
        plot_image(axes, rgb, input_size, input_size)
        handles = [plot_boxes(axes, anchors, YELLOW if image_path else BLUE, 0.5, 0.2, f'all {len(anchors):,} anchors')]
        for color_index, index in enumerate(highlighted_inds, start=1):
            x1, y1, x2, y2 = anchors[index]
            label = f'anchor {index}: {x2 - x1:g}x{y2 - y1:g}, ({x1:g}, {y1:g}) to ({x2:g}, {y2:g})'
            color = get_color(color_index) if cell else VERMILION
            plot_boxes(axes, anchors[index], 'white', 4.5)
            handles.append(plot_boxes(axes, anchors[index], color, 2.5, label=label))
        shape_count = len(anchors) // cell_count
        title = f'{shape_count} shapes on {score_size}x{score_size} cells, stride {generator.level_strides[0]}'
        ticks = [round(input_size * index / 4) for index in range(5)]
        axes.set(title=title, xlabel='x (pixels)', ylabel='y (pixels)', xticks=ticks, yticks=ticks)
        figure.legend(handles=handles[:MAX_LEGEND_ENTRIES], loc='outside lower center', ncols=2, fontsize='small')
