"""A sweep's three plots. Error bars are one standard deviation over the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ga_plugin.evaluation.coco_eval import IOU_PERCENTS
from ga_plugin.evaluation.proposal_metrics import CURVE_PROPOSAL_COUNT
from ga_plugin.sweep.results import ResultsByConfig, SweepResult
from ga_plugin.sweep.tables import summarize_metric
from ga_plugin.visualization.style import MARKERS, create_figure, get_color

PLOT_FILENAMES = ('ap.png', 'recall.png', 'proposal_iou.png')
IOU_THRESHOLDS = np.array(IOU_PERCENTS) / 100
IOU_BIN_WIDTH = IOU_PERCENTS.step / 100


@dataclass(frozen=True)
class _Series:
    """One config's values in a plot."""

    name: str
    config_index: int  # in the sweep; it gives the config the same color in every plot
    first_result: SweepResult
    means: list[float]
    stds: list[float]


def write_plots(results_by_config: ResultsByConfig, output_dir: Path) -> None:
    """Write `PLOT_FILENAMES` to `output_dir`, except the plots whose metrics no result has."""
    plot_specs = (
        (_plot_average_precision, ['coco/bbox_mAP'], 100),
        (_plot_recall, [f'proposal/recall_iou{percent}' for percent in IOU_PERCENTS], 100),
        (_plot_iou_histogram, [f'proposal/count_iou{percent}' for percent in IOU_PERCENTS], 1),
    )
    for filename, (plot_series, metrics, scale) in zip(PLOT_FILENAMES, plot_specs, strict=True):
        path = output_dir / filename
        path.unlink(missing_ok=True)  # a plot from an earlier sweep would not match the table
        if series_list := _collect_series(results_by_config, metrics, scale):
            plot_series(series_list, path)


def _collect_series(results_by_config: ResultsByConfig, metrics: Sequence[str], scale: float) -> list[_Series]:
    series_list = []
    for config_index, (name, results) in enumerate(results_by_config.items()):
        summaries = [summary for metric in metrics if (summary := summarize_metric(results, metric))]
        if summaries:
            means = [scale * summary.mean for summary in summaries]
            stds = [scale * (summary.std or 0) for summary in summaries]
            series_list.append(_Series(name, config_index, results[0], means, stds))
    return series_list


def _add_legend(figure: Figure, handles: list[Any], series_list: Sequence[_Series]) -> None:
    figure.legend(handles, [series.name for series in series_list], loc='outside right upper')


def _format_second_stage_label(result: SweepResult) -> str:
    model_cfg = result.settings['model']
    rcnn_cfg = (model_cfg.get('train_cfg') or {}).get('rcnn')
    if not isinstance(rcnn_cfg, dict) or 'rpn' not in model_cfg['test_cfg']:
        return 'other'
    num_proposals = model_cfg['test_cfg']['rpn'].get('max_per_img')
    pos_iou_thr = rcnn_cfg['assigner'].get('pos_iou_thr')
    return f'{num_proposals} proposals\nIoU {pos_iou_thr}'


def _plot_average_precision(series_list: Sequence[_Series], path: Path) -> None:
    """Plot one bar per config, grouped by the second stage's proposal count and positive IoU threshold."""
    labels = [_format_second_stage_label(series.first_result) for series in series_list]
    group_labels = sorted(set(labels))
    bar_width = 0.8 / max(map(labels.count, group_labels))
    with create_figure(path, 8, 4) as figure:
        axes = figure.subplots()
        bars = []
        for index, (series, label) in enumerate(zip(series_list, labels, strict=True)):
            index_in_group = labels[:index].count(label)
            x = group_labels.index(label) + (index_in_group - (labels.count(label) - 1) / 2) * bar_width
            bars.append(
                axes.bar(x, series.means, 0.9 * bar_width, yerr=series.stds, color=get_color(series.config_index))
            )
            axes.bar_label(bars[-1], fmt='%.1f')
        axes.set_xticks(range(len(group_labels)), group_labels)
        axes.margins(y=0.1)
        axes.set(ylabel='AP (%)', title='AP by proposal count and positive IoU')
        _add_legend(figure, bars, series_list)


def _plot_recall(series_list: Sequence[_Series], path: Path) -> None:
    with create_figure(path, 8, 4) as figure:
        axes = figure.subplots()
        lines = [
            axes.errorbar(
                IOU_THRESHOLDS,
                series.means,
                series.stds,
                color=get_color(series.config_index),
                marker=MARKERS[series.config_index % len(MARKERS)],
            )
            for series in series_list
        ]
        axes.set(
            xlabel='IoU threshold',
            ylabel='recall (%)',
            ylim=(0, 100),
            title=f'Recall of {CURVE_PROPOSAL_COUNT} proposals',
        )
        _add_legend(figure, lines, series_list)


def _plot_iou_histogram(series_list: Sequence[_Series], path: Path) -> None:
    bar_width = 0.9 * IOU_BIN_WIDTH / len(series_list)
    with create_figure(path, 8, 4) as figure:
        axes = figure.subplots()
        bars = [
            axes.bar(
                IOU_THRESHOLDS + index * bar_width,
                series.means,
                bar_width,
                yerr=series.stds,
                align='edge',
                color=get_color(series.config_index),
            )
            for index, series in enumerate(series_list)
        ]
        axes.set(
            xlabel='max IoU with a gt box', ylabel='proposals per image', title=f'Top {CURVE_PROPOSAL_COUNT} proposals'
        )
        _add_legend(figure, bars, series_list)
