"""Evaluate trained models on the same unseen images, and compare their AP and latency."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ga_plugin.apis.detector import Detector
from ga_plugin.apis.test import evaluate
from ga_plugin.config.evaluation_split import select_unseen_images
from ga_plugin.config.options import Options
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.io.images import load_pixels
from ga_plugin.errors import InputError
from ga_plugin.evaluation.comparison import ComparisonRow, compare_aps
from ga_plugin.utils.csv_files import write_csv
from ga_plugin.utils.output_paths import OutputType, check_output_paths
from ga_plugin.utils.timing import measure_latencies_ms
from ga_plugin.visualization.model_comparison import plot_comparison

TIMED_IMAGE_COUNT = 10


def compare_models(models: Sequence[TrainedModel], options: Options, out_dir: Path) -> list[list[str]]:
    """Write comparison.csv, comparison.png and each model's report to `out_dir`. Return the table to print.

    Args:
        models: At least two. The first is the baseline.
        options: The data, the split and the device.
        out_dir: The output directory.
    """
    if len(models) < 2 or not options.data:
        raise InputError(f'Expected 2 or more models and --data; got {len(models)} and {len(options.data)} datasets.')
    csv_path = out_dir / 'comparison.csv'
    figure_path = out_dir / 'comparison.png'
    check_output_paths([(csv_path, OutputType.TABLE), (figure_path, OutputType.PLOT)])
    detectors = [Detector(model, device=options.device) for model in models]
    splits = select_unseen_images(models, options.data, options.split or 'val', print)
    analyses = []
    for number, model in enumerate(models, start=1):
        evaluation = evaluate(model, replace(options, work_dir=out_dir / f'model_{number}'), splits=splits)
        if evaluation.error_analysis is None:
            raise InputError(f'{model.path} outputs only proposals, so it has no AP. Use ga-plugin test.')
        analyses.append(evaluation.error_analysis)
    rows = compare_aps(analyses)
    image_paths = [image_analysis.result.path for image_analysis in analyses[0].image_analyses]
    latencies_ms = _measure_detectors(detectors, image_paths)

    names = [model.name for model in models]
    write_csv(csv_path, _build_csv_rows(rows, names, latencies_ms))
    plot_comparison(rows, names, latencies_ms, figure_path)
    return _format_table(rows, names, latencies_ms)


def _measure_detectors(detectors: Sequence[Detector], image_paths: Sequence[Path]) -> list[float]:
    """Return each detector's median milliseconds from one decoded image to its detections."""
    return measure_latencies_ms(
        [partial(detector, load_pixels(path, detector.intensity_range)) for detector in detectors]
        for path in itertools.islice(itertools.cycle(image_paths), TIMED_IMAGE_COUNT)
    )


def _build_csv_rows(rows: Sequence[ComparisonRow], names: Sequence[str], latencies_ms: Sequence[float]) -> list[Any]:
    csv_rows: list[Any] = [['class', 'boxes', 'model', 'AP', 'difference', 'lower', 'upper', 'latency_ms']]
    for row in rows:
        for name, ap, difference, latency_ms in zip(names, row.aps, row.differences, latencies_ms, strict=True):
            interval = (difference.value, difference.lower, difference.upper) if difference else ('', '', '')
            csv_rows.append([row.name, row.box_count, name, '' if ap is None else ap, *interval, round(latency_ms, 1)])
    return csv_rows


def _format_table(
    rows: Sequence[ComparisonRow], names: Sequence[str], latencies_ms: Sequence[float]
) -> list[list[str]]:
    """The columns are each model's AP in percent, and then each later model's difference from the first."""
    table = [['class', 'boxes', *names, *(f'{name} - {names[0]} [95% interval]' for name in names[1:])]]
    for row in rows:
        aps = ['not evaluated' if ap is None else f'{100 * ap:.1f}' for ap in row.aps]
        differences = [
            f'{100 * gain.value:+.1f} [{100 * gain.lower:+5.1f}, {100 * gain.upper:+5.1f}]' if gain else ''
            for gain in row.differences[1:]
        ]
        table.append([row.name, f'{row.box_count:,}', *aps, *differences])
    return [*table, ['latency (ms)', '', *(f'{latency_ms:.0f}' for latency_ms in latencies_ms)]]
