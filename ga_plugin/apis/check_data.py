"""Validate a dataset, and measure how well a config's anchors match its boxes."""

import shlex
import sys
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ga_plugin.apis.save_dataset import save_as_coco
from ga_plugin.config.anchor_search import (
    IOU_THRESHOLDS,
    AnchorFit,
    build_anchor_generator,
    collect_training_boxes,
    compute_anchor_fit,
    fit_scales_and_ratios,
)
from ga_plugin.config.anchors import AnchorSettings
from ga_plugin.config.dataset_summary import summarize_datasets
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import load_config_with_options
from ga_plugin.config.split_alignment import align_splits
from ga_plugin.config.tiles import set_default_tile_size
from ga_plugin.config.validation import check_anchor_scales
from ga_plugin.core.boxes import Boxes
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.errors import InputError
from ga_plugin.models.head_settings import get_guided_head_defaults, parse_train_settings
from ga_plugin.utils.config_tree import get_config_value, get_type_name
from ga_plugin.utils.csv_files import write_csv
from ga_plugin.utils.output_paths import OutputType, check_output_paths
from ga_plugin.visualization.anchor_fit import plot_anchor_fit

MAX_SHAPES = 16  # the limit of num_scales and num_ratios; the search time is cubic in them
MAX_PRINTED_CLASSES = 15
NO_BETTER_ANCHORS = "The search found no anchors that fit better than the config's."


def check_data(
    config_name: str,
    options: Options,
    out_dir: Path,
    num_scales: int | None = None,
    num_ratios: int | None = None,
    save_as: str | None = None,
) -> str:
    """Write classes.csv and fit.png to `out_dir`, and return the report to print.

    Args:
        config_name: The config whose anchors are measured.
        options: The dataset and the config overrides.
        num_scales: The number of anchor scales to fit. By default, that of the config.
        num_ratios: The number of anchor ratios to fit. By default, that of the config.
        save_as: 'coco' also writes the dataset, as it was read, to `out_dir`.
    """
    if save_as and not options.data:
        raise InputError(f'--save-as {save_as} needs --data, or --train-ann and --val-ann.')
    for flag, count in (('--num-scales', num_scales), ('--num-ratios', num_ratios)):
        if count is not None and not 1 <= count <= MAX_SHAPES:
            raise InputError(f'{flag} is {count}; expected a value from 1 to {MAX_SHAPES}.')
    messages: list[str] = []
    reader = AnnotationReader(messages.append)
    config, _ = load_config_with_options(config_name, options, reader)
    align_splits(config, None, reader)
    check_anchor_scales(config)
    settings = AnchorSettings.from_config(config)
    csv_path = out_dir / 'classes.csv'
    figure_path = out_dir / 'fit.png'
    check_output_paths([(csv_path, OutputType.TABLE), (figure_path, OutputType.PLOT)])
    summary = summarize_datasets(config, reader)
    messages += set_default_tile_size(config, summary.records)
    if save_as:
        messages += save_as_coco(config, options.data, out_dir, reader)
    data = collect_training_boxes(summary.training_set, settings)

    fits = {'config': compute_anchor_fit(settings.generator, data.boxes)}
    recommendation = _describe_small_boxes(data.boxes, fits['config'], min(settings.strides))
    # The generators of SSD and YOLO have no scales to fit.
    if get_type_name(settings.options) in ('AnchorGenerator', 'ga_plugin.AnchorGenerator'):
        scales, ratios = fit_scales_and_ratios(settings, data.boxes, num_scales, num_ratios)
        fits['fitted'] = compute_anchor_fit(build_anchor_generator(settings, scales, ratios), data.boxes)
        is_better = fits['fitted'].ious.mean() > fits['config'].ious.mean()
        recommendation += '\n\n' + (
            _format_anchor_overrides(settings, scales, ratios) if is_better else NO_BETTER_ANCHORS
        )
    if settings.guided:
        recommendation = _format_guided_recommendation(config, data.boxes, fits['config'], min(settings.strides))

    class_counts = data.labels.bincount(minlength=len(data.classes))
    class_masks = [('all boxes', torch.ones_like(data.labels, dtype=torch.bool))]
    for label in class_counts.argsort(descending=True):
        if class_counts[label]:
            class_masks.append((data.classes[label], data.labels == label))
    header = ['class', 'boxes', *(f'{name} IoU {threshold}' for name in fits for threshold in IOU_THRESHOLDS)]
    rows: list[list[Any]] = [
        [
            name,
            int(mask.sum()),
            *(fit.compute_recall(threshold, mask) for fit in fits.values() for threshold in IOU_THRESHOLDS),
        ]
        for name, mask in class_masks
    ]
    write_csv(csv_path, [header, *rows])
    plot_anchor_fit(data.boxes.sizes, fits, class_masks, figure_path)
    table = _format_recall_table(header, rows)
    return '\n\n'.join(['\n'.join(messages), table, recommendation, f'Wrote {figure_path} and {csv_path}'])


def _format_anchor_overrides(settings: AnchorSettings, scales: list[float], ratios: list[float]) -> str:
    values = {'scales': scales, 'ratios': ratios}
    overrides = shlex.join(f'{settings.key}.{name}={value}'.replace(' ', '') for name, value in values.items())
    return f'For the fitted anchors, add:\n--cfg-options {overrides}'


def _format_guided_recommendation(config: Config, boxes: Boxes, fit: AnchorFit, stride: int) -> str:
    """Suggest no fitted scales: they would change the guided anchors' base size, and so the level of every box."""
    lines = [
        'This head predicts the shape of each anchor, so it needs no fitted anchors. The table shows the recall of '
        'sliding-window anchors, not the recall of this head.'
    ]
    thin_count = int((boxes.sizes.amin(1) < stride).sum())
    if thin_count:
        lines.append(
            f'{thin_count:,} boxes ({thin_count / len(boxes):.1%}) are thinner than the finest stride of {stride} '
            'pixels, so they may contain no cell center. A larger --image-size reduces their number.'
        )
    defaults = get_guided_head_defaults(config)
    assert defaults is not None
    key = f'model.{defaults.train_key}'
    training = parse_train_settings(get_config_value(config, key) or {}, defaults)
    unmatched_count = int((fit.ious < training.shape_matcher_config.min_pos_iou).sum())
    if unmatched_count and not training.shape_at_centers:
        lines.append(
            f"{unmatched_count:,} boxes ({unmatched_count / len(boxes):.1%}) match none of the config's anchor shapes, "
            f'so they give no shape target. To train on them, add:\n--cfg-options {key}.shape_at_centers=True'
        )
    return '\n'.join(lines)


def _format_recall_table(header: list[str], rows: list[list[Any]]) -> str:
    """Format `rows` of (name, box count, *recalls). The first row is the total."""
    columns = [Column(name, justify='right' if index else 'left') for index, name in enumerate(header)]
    table = Table(*columns, box=None, pad_edge=False)
    printed_rows = rows[: MAX_PRINTED_CLASSES + 1]
    for name, box_count, *recalls in printed_rows:
        table.add_row(Text(name), f'{box_count:,}', *(f'{recall:.1%}' for recall in recalls))
    console = Console(width=sys.maxsize, color_system=None, force_jupyter=False)  # never wrap
    with console.capture() as capture:
        console.print(table)
    lines = [
        'Anchor recall: the fraction of boxes that a sliding-window anchor matches, at the training resolution:',
        capture.get().rstrip(),
    ]
    if len(rows) > len(printed_rows):
        lines.append(f'and {len(rows) - len(printed_rows)} less frequent classes')
    return '\n'.join(lines)


def _describe_small_boxes(boxes: Boxes, fit: AnchorFit, stride: int) -> str:
    small_count = int((boxes.sizes.prod(1) < fit.smallest_area).sum())
    thin_count = int((boxes.sizes.amin(1) < stride).sum())
    return (
        f'Too small for the finest level: {small_count:,} boxes ({small_count / len(boxes):.1%}) have under half the '
        f'area of its smallest anchor, and {thin_count:,} ({thin_count / len(boxes):.1%}) are thinner than its stride '
        f'of {stride} pixels.'
    )
