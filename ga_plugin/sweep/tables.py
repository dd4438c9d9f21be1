"""A sweep's tables: each config's mean, standard deviation and gain over the baseline, and a full grid's effects."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from ga_plugin.sweep.effects import CONFIDENCE_LEVEL, Effect, build_contrasts, estimate_effect, find_grid
from ga_plugin.sweep.results import ResultsByConfig, SweepResult
from ga_plugin.utils.csv_files import write_csv
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.markdown import format_markdown_table

MARKDOWN_FILENAME = 'table.md'
CSV_FILENAME = 'table.csv'
TABLE_FILENAMES = (MARKDOWN_FILENAME, CSV_FILENAME)
COLUMN_TITLES = {
    'coco/bbox_mAP': 'AP',
    'coco/bbox_mAP_50': 'AP50',
    'coco/bbox_mAP_75': 'AP75',
    'coco/segm_mAP': 'mask AP',
    'proposal/AR@100': 'AR@100',
    'proposal/AR@300': 'AR@300',
    'proposal/AR@1000': 'AR@1000',
    'proposal/kept': 'kept',
}
EFFECT_METRICS = ('coco/bbox_mAP', 'coco/bbox_mAP_50', 'coco/bbox_mAP_75')
# An underscore is markup only if no letter or digit precedes it.
MARKDOWN_SPECIAL_CHARACTER = re.compile(r'[^\w .-]|(?<![^\W_])_')


@dataclass(frozen=True)
class MetricSummary:
    """One metric of one config, over its seeds. The field names are the columns of table.csv."""

    seeds: int
    mean: float
    std: float | None  # None for a single seed
    gain: float | None  # the mean difference from the baseline, over the seeds that both have


def summarize_metric(
    results: Sequence[SweepResult], metric: str, baseline_results: Sequence[SweepResult] = ()
) -> MetricSummary | None:
    """Summarize `metric` over `results`, paired with `baseline_results` by seed. Return None if no result has it."""
    values = _get_values_by_seed(results, metric)
    if not values:
        return None
    baseline_values = _get_values_by_seed(baseline_results, metric)
    gains = [value - baseline_values[seed] for seed, value in values.items() if seed in baseline_values]
    std = statistics.stdev(values.values()) if len(values) > 1 else None
    mean_gain = statistics.fmean(gains) if gains else None
    return MetricSummary(len(values), statistics.fmean(values.values()), std, mean_gain)


def format_summary_table(results_by_config: ResultsByConfig) -> str:
    """Return a Markdown table with one row per config, in percent, as mean ± standard deviation (gain)."""
    summaries_by_config = _summarize_configs(results_by_config, list(COLUMN_TITLES))
    metrics = [
        metric for metric in COLUMN_TITLES if any(summaries[metric] for summaries in summaries_by_config.values())
    ]
    rows = [['config', 'seeds', *(COLUMN_TITLES[metric] for metric in metrics)]]
    for name, summaries in summaries_by_config.items():
        escaped_name = MARKDOWN_SPECIAL_CHARACTER.sub(r'\\\g<0>', name)
        cells = [_format_summary(summaries[metric]) for metric in metrics]
        rows.append([escaped_name, str(len(results_by_config[name])), *cells])
    return format_markdown_table(rows)


def format_effects_table(results_by_config: ResultsByConfig) -> str:
    """Return a Markdown table of estimate [confidence interval] in percentage points, or '' without a full grid."""
    grid = find_grid(results_by_config)
    if grid is None:
        return ''
    all_results = [result for results in grid.values() for result in results]
    samples_by_metric = {
        metric: {cell: [result.metrics[metric] for result in results] for cell, results in grid.items()}
        for metric in EFFECT_METRICS
        if all(result.metrics.get(metric, -1) >= 0 for result in all_results)
    }
    metric_titles = [COLUMN_TITLES[metric] for metric in samples_by_metric]
    rows = [[f'effect [{CONFIDENCE_LEVEL:.0%} confidence interval]', *metric_titles]]
    for label, contrast in build_contrasts(grid).items():
        effects = [estimate_effect(samples, contrast) for samples in samples_by_metric.values()]
        rows.append([label, *map(_format_effect, effects)])
    return format_markdown_table(rows)


def format_report(results_by_config: ResultsByConfig) -> str:
    """Return the Markdown that a sweep prints and saves."""
    return '\n'.join(filter(None, [format_summary_table(results_by_config), format_effects_table(results_by_config)]))


def write_tables(results_by_config: ResultsByConfig, output_dir: Path) -> None:
    """Write the Markdown report, and a CSV file with one row per config and metric, to `output_dir`."""
    write_atomic(output_dir / MARKDOWN_FILENAME, format_report(results_by_config))
    all_results = [result for results in results_by_config.values() for result in results]
    metrics = list(dict.fromkeys(metric for result in all_results for metric in result.metrics))
    header = ['config', 'metric', *(field.name for field in fields(MetricSummary))]
    rows = [
        [name, metric, *astuple(summary)]
        for name, summaries in _summarize_configs(results_by_config, metrics).items()
        for metric, summary in summaries.items()
        if summary
    ]
    write_csv(output_dir / CSV_FILENAME, [header, *rows])


def _get_values_by_seed(results: Sequence[SweepResult], metric: str) -> dict[int, float]:
    """A negative value marks an undefined metric, as in pycocotools."""
    return {result.seed: result.metrics[metric] for result in results if result.metrics.get(metric, -1) >= 0}


def _summarize_configs(
    results_by_config: ResultsByConfig, metrics: Sequence[str]
) -> dict[str, dict[str, MetricSummary | None]]:
    baseline_name = next(iter(results_by_config))
    summaries_by_config = {}
    for name, results in results_by_config.items():
        baseline_results = () if name == baseline_name else results_by_config[baseline_name]
        summaries_by_config[name] = {metric: summarize_metric(results, metric, baseline_results) for metric in metrics}
    return summaries_by_config


def _format_effect(effect: Effect) -> str:
    estimate = 100 * effect.estimate
    if effect.half_width is None:
        return f'{estimate:+.1f}'
    half_width = 100 * effect.half_width
    return f'{estimate:+.1f} [{estimate - half_width:+.1f}, {estimate + half_width:+.1f}]'


def _format_summary(summary: MetricSummary | None) -> str:
    if summary is None:
        return ''
    std = '' if summary.std is None else f' ± {100 * summary.std:.1f}'
    gain = '' if summary.gain is None else f' ({100 * summary.gain:+.1f})'
    return f'{100 * summary.mean:.1f}{std}{gain}'
