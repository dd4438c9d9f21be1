"""Plot a config's sliding-window anchors, with one panel per pyramid level."""

import math
from pathlib import Path

import torch
from matplotlib.lines import Line2D
from torch import Tensor
from torchvision.ops import box_convert

from ga_plugin.config.anchors import AnchorSettings
from ga_plugin.datasets.io.images import fit_range_to_files, read_image
from ga_plugin.datasets.io.intensity import IntensityRange
from ga_plugin.visualization.canvas import create_thumbnail, plot_boxes, plot_image
from ga_plugin.visualization.style import BLUE, VERMILION, create_figure

DEFAULT_IMAGE_SIZE = (640, 480)  # width and height, when no image is given
PAD_SIZE_DIVISOR = 32  # batches are padded to a multiple of this
MAX_CELL_MARKERS = 5000  # more markers would form a solid fill
COLUMN_COUNT = 3


def plot_sliding_anchors(
    settings: AnchorSettings,
    output_path: Path,
    image_path: Path | None = None,
    intensity_range: IntensityRange | None = None,
) -> Tensor:
    """Plot each level's cell centers and its central cell's anchors, and return all anchors as [N, 4] in xyxy.

    Args:
        settings: The config's anchor generator and resizing.
        output_path: The file that the figure is saved to.
        image_path: The background image.
        intensity_range: The range that maps a 16-bit image to 8 bits. By default, it is fitted to the image.
    """
    rgb = None
    width, height = DEFAULT_IMAGE_SIZE
    if image_path:
        bgr = read_image(image_path, intensity_range or fit_range_to_files([image_path]))
        height, width = bgr.shape[:2]
        rgb = create_thumbnail(bgr)
    width, height = settings.compute_resized_size(width, height)
    padded_shape = [math.ceil(side / PAD_SIZE_DIVISOR) * PAD_SIZE_DIVISOR for side in (height, width)]
    featmap_sizes = [[math.ceil(side / stride) for side in padded_shape] for stride in settings.strides]
    level_anchors = settings.generator.grid_priors(featmap_sizes, device='cpu')
    anchors = torch.cat(level_anchors)

    row_count = math.ceil(len(level_anchors) / COLUMN_COUNT)
    figure_height = row_count * (min(3.8 * height / width, 5) + 0.4) + 0.8
    with create_figure(output_path, 4 * COLUMN_COUNT, figure_height) as figure:
        for level, stride in enumerate(settings.strides):
            map_height, map_width = featmap_sizes[level]
            anchor_grid = level_anchors[level].view(map_height, map_width, -1, 4)
            axes = figure.add_subplot(row_count, COLUMN_COUNT, level + 1)
            plot_image(axes, rgb, width, height, alpha=0.6)
            centers = box_convert(anchor_grid[:, :, 0], 'xyxy', 'cxcywh').flatten(0, 1)
            if len(centers) <= MAX_CELL_MARKERS:
                axes.plot(centers[:, 0], centers[:, 1], '.', color=BLUE, markersize=min(stride / 10, 4), mew=0)
            cell_anchors = anchor_grid[height // 2 // stride, width // 2 // stride]
            anchor_handle = plot_boxes(axes, cell_anchors, VERMILION, 1.2, label="one cell's anchors")
            title = f'stride {stride}: {len(cell_anchors)} shapes on {map_width}x{map_height} cells'
            axes.set_title(title, fontsize='medium')
        description = 'shapes that assign the guided shape targets' if settings.guided else 'anchors'
        figure.suptitle(f'{len(anchors):,} sliding-window {description}, at {width}x{height}')
        center_label = f'cell centers, on levels with at most {MAX_CELL_MARKERS:,} cells'
        center_handle = Line2D([], [], color=BLUE, marker='.', linestyle='', label=center_label)
        figure.legend(handles=[anchor_handle, center_handle], loc='outside lower center', ncols=2)
    return anchors
