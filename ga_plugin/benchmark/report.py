"""Run the selected benchmark cases and print each comparison as a Markdown table."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from mmengine.utils.dl_utils import mmcv_full_available

from ga_plugin.apis.detector import Detector
from ga_plugin.benchmark.cases import CASES, Comparison
from ga_plugin.benchmark.timing import Timing, benchmark_interleaved
from ga_plugin.benchmark.workloads import MAX_BBOX_SIZE, Workload, build_inference_factory
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.markdown import format_markdown_table
from ga_plugin.utils.output_paths import OutputType, check_output_paths

COLUMNS = ('', 'median ms', 'min to max', 'speed', 'peak MB', 'operators', 'waits', 'layout')


def run_benchmarks(
    case_names: Sequence[str],
    workload: Workload,
    num_rounds: int,
    models: Sequence[tuple[str, str | None]] = (),
    image_paths: Sequence[Path] = (),
    output_path: Path | None = None,
) -> None:
    """Print one table per comparison.

    Args:
        case_names: Keys of `CASES`.
        workload: The inputs, which a case may resize.
        num_rounds: The number of timed steps per row.
        models: The `model` and `checkpoint` arguments of each `Detector` to compare on `image_paths`.
        image_paths: The input images for `models`.
        output_path: A JSON file for the time of every round, which is rewritten after each comparison.
    """
    _check_arguments(case_names, workload, num_rounds, len(models), len(image_paths))
    check_output_paths([(output_path, OutputType.TIMINGS)], image_paths)
    MMLogger.get_current_instance().setLevel('ERROR')
    init_default_scope('mmdet')

    comparisons = [comparison for name in case_names for comparison in CASES[name](workload)]
    if models:
        step_factories = {
            checkpoint or model: build_inference_factory(Detector(model, checkpoint, str(workload.device)), image_paths)
            for model, checkpoint in models
        }
        comparisons.append(Comparison(f'trained detectors, {len(image_paths)} images', step_factories))
    environment = (
        f'torch {torch.__version__}, {workload.device}, {torch.get_num_threads()} threads, '
        f'{workload.loc_mask_ratio:.0%} kept'
    )
    print(environment + ('' if mmcv_full_available() else '. GARPNHead is skipped: it requires a compiled mmcv.'))
    results: dict[str, Any] = {'setting': environment}
    for title, step_factories in comparisons:
        timings = benchmark_interleaved(step_factories, num_rounds, workload.device)
        print(f'\n{title}\n{_format_table(timings)}', end='', flush=True)
        results[title] = [asdict(timing) for timing in timings]
        if output_path:
            write_atomic(output_path, json.dumps(results, indent=1) + '\n')


def _check_arguments(
    case_names: Sequence[str], workload: Workload, num_rounds: int, num_models: int, num_images: int
) -> None:
    for name in case_names:
        if name not in CASES:
            raise InputError(f"Unknown benchmark case '{name}'.{suggest_nearest_name(name, CASES)}")
    if num_rounds < 1:
        raise InputError(f'--rounds is {num_rounds}; expected 1 or more.')
    if bool(num_models) != bool(num_images):
        raise InputError(f'--model and --images require each other; got {num_models} models and {num_images} images.')
    if min(workload.height, workload.width) < MAX_BBOX_SIZE:
        raise InputError(f'--size is {workload.height} {workload.width}; expected {MAX_BBOX_SIZE} or more for both.')
    if not 0 < workload.loc_mask_ratio <= 1:
        raise InputError(f'--kept is {workload.loc_mask_ratio}; expected a value in (0, 1].')
    if workload.device.type == 'cuda' and not torch.cuda.is_available():
        raise InputError('--device cuda: PyTorch finds no CUDA device.')


def _format_table(timings: Sequence[Timing]) -> str:
    """The `speed` column is the median, over the rounds, of the baseline's time divided by the row's time."""
    rows: list[Sequence[str]] = [COLUMNS]
    for timing in timings:
        round_pairs = zip(timings[0].seconds, timing.seconds, strict=True)
        speedup = statistics.median(baseline_seconds / seconds for baseline_seconds, seconds in round_pairs)
        rows.append(
            [
                timing.name,
                _format_milliseconds(statistics.median(timing.seconds)),
                f'{_format_milliseconds(min(timing.seconds))} to {_format_milliseconds(max(timing.seconds))}',
                f'{speedup:.3g}x',
                f'{timing.peak_bytes / 1e6:,.0f}',
                f'{timing.operators:,}',
                str(timing.waits),
                timing.layout,
            ]
        )
    return format_markdown_table(rows)


def _format_milliseconds(seconds: float) -> str:
    decimals = 1 if seconds < 0.1 else 0
    return f'{seconds * 1e3:,.{decimals}f}'
