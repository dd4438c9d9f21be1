"""Interleaved timing and peak memory measurement."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ga_plugin.benchmark.sync_counter import count_operators

Step = Callable[[], object]
StepFactory = Callable[[torch.memory_format], Step]  # builds the module and its inputs in one memory format

MEMORY_FORMATS = {'channels-last': torch.channels_last, 'channels-first': torch.contiguous_format}
MIN_FORMAT_TRIALS = 2  # the first call also builds the kernels
# One outlier must not decide the memory format, so fast steps get more trials, within a time budget.
MAX_FORMAT_TRIALS = 4
FORMAT_BUDGET_SECONDS = 20


@dataclass(frozen=True)
class Timing:
    """The measurements of one step. The field names are the keys of the `--out` file."""

    name: str
    layout: str  # a key of `MEMORY_FORMATS`
    seconds: list[float]  # one per round
    peak_bytes: int  # of the tensors that one step allocates
    operators: int
    waits: int  # the host syncs that the step would cause on a GPU


def benchmark_interleaved(
    step_factories: Mapping[str, StepFactory], num_rounds: int, device: torch.device
) -> list[Timing]:
    """Time the step of each of `step_factories` `num_rounds` times, in its faster memory format.

    Each round runs every step once, so that a drift in the machine's speed affects all steps equally.
    """
    selections = {name: _select_memory_format(factory, device) for name, factory in step_factories.items()}
    rounds = [{name: _time_step(step, device) for name, (_, step) in selections.items()} for _ in range(num_rounds)]
    timings = []
    for name, (format_name, step) in selections.items():
        seconds = [seconds_by_name[name] for seconds_by_name in rounds]
        peak_bytes = _measure_peak_bytes(step, device)
        stats = count_operators(step)
        timings.append(Timing(name, format_name, seconds, peak_bytes, stats.num_operators, stats.host_syncs.total()))
    return timings


def _select_memory_format(step_factory: StepFactory, device: torch.device) -> tuple[str, Step]:
    steps = {name: step_factory(memory_format) for name, memory_format in MEMORY_FORMATS.items()}
    trial_seconds: dict[str, list[float]] = {name: [] for name in steps}
    for trial_index in range(MAX_FORMAT_TRIALS):
        if trial_index >= MIN_FORMAT_TRIALS and sum(map(sum, trial_seconds.values())) >= FORMAT_BUDGET_SECONDS:
            break
        for name, step in steps.items():
            trial_seconds[name].append(_time_step(step, device))
    fastest_name = min(steps, key=lambda name: min(trial_seconds[name]))
    return fastest_name, steps[fastest_name]


def _time_step(step: Step, device: torch.device) -> float:
    synchronize = getattr(torch, device.type).synchronize
    synchronize(device)
    start_time = time.perf_counter()
    step()
    synchronize(device)
    return time.perf_counter() - start_time


def _measure_peak_bytes(step: Step, device: torch.device) -> int:
    if device.type == 'cuda':
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - initial_bytes
    # The resident set size would miss memory that the allocator reuses, so sum the profiler's allocation events.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        step()
    with TemporaryDirectory() as directory:
        trace_path = Path(directory, 'trace.json')
        profile.export_chrome_trace(str(trace_path))
        events = json.loads(trace_path.read_bytes())['traceEvents']
    memory_events = sorted((event for event in events if event['name'] == '[memory]'), key=lambda event: event['ts'])
    return max(accumulate((event['args']['Bytes'] for event in memory_events), initial=0))
