"""Train each run of a sweep that has no result file, and update the tables and plots after every run."""

import copy
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ga_plugin
from ga_plugin.apis.train import train
from ga_plugin.checkpoint.work_dir import find_last_checkpoint
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import ResolvedConfig, check_new_run, resolve_training_config
from ga_plugin.errors import InputError
from ga_plugin.sweep.fingerprint import DigestCache, build_portable_settings, compute_fingerprint
from ga_plugin.sweep.plots import PLOT_FILENAMES, write_plots
from ga_plugin.sweep.results import ResultsByConfig, SweepResult, read_results
from ga_plugin.sweep.tables import TABLE_FILENAMES, format_report, write_tables
from ga_plugin.utils.config_tree import get_type_name, iter_nested_dicts
from ga_plugin.utils.output_paths import OutputType, check_output_paths
from ga_plugin.utils.validation import validate_api_arguments


@dataclass(frozen=True)
class SweepRun:
    """One config with one seed."""

    name: str
    seed: int
    resolved: ResolvedConfig
    settings: dict[str, Any]  # from `build_portable_settings`

    @property
    def run_id(self) -> str:
        """It changes with the config and the data, so that a stale result is neither reused nor overwritten."""
        return f'{self.name}-seed{self.seed}-{compute_fingerprint(self.settings)}'


def run_sweep(config_paths: Sequence[str], options: Options, work_dir: Path, seeds: Sequence[int]) -> str:
    """Train every config with every seed, and return the Markdown report.

    Args:
        config_paths: The configs, baseline first.
        options: Applied to every config.
        work_dir: Receives `runs/`, `results/`, the tables and the plots.
        seeds: Every config finishes one seed before the next seed starts.
    """
    names = [Path(path).stem for path in config_paths]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two configs are named '{name}'; expected unique file names, which label the rows.")
    commit = _get_git_commit()
    table_outputs = [(work_dir / filename, OutputType.TABLE) for filename in TABLE_FILENAMES]
    plot_outputs = [(work_dir / filename, OutputType.PLOT) for filename in PLOT_FILENAMES]
    check_output_paths([*table_outputs, *plot_outputs])
    digest_cache = DigestCache()
    unique_seeds = list(dict.fromkeys(seeds))
    runs_by_config = [_build_runs(path, options, unique_seeds, digest_cache) for path in config_paths]
    runs = [run for seed_runs in zip(*runs_by_config, strict=True) for run in seed_runs]
    result_paths = [work_dir / 'results' / f'{run.run_id}.json' for run in runs]

    def update_outputs() -> ResultsByConfig:
        results_by_config = read_results(filter(Path.exists, result_paths), names)
        write_tables(results_by_config, work_dir)
        write_plots(results_by_config, work_dir)
        return results_by_config

    pending_runs = [(run, path) for run, path in zip(runs, result_paths, strict=True) if not path.exists()]
    print(f'{len(runs) - len(pending_runs)} of {len(runs)} runs are finished.', flush=True)
    for run_number, (run, result_path) in enumerate(pending_runs, start=1):
        print(f'Run {run_number} of {len(pending_runs)}: {run.run_id}', flush=True)
        _train_run(run, work_dir / 'runs' / run.run_id, commit).write(result_path)
        if run_number < len(pending_runs):
            update_outputs()
    return format_report(update_outputs())


def _build_runs(config_path: str, options: Options, seeds: Sequence[int], digest_cache: DigestCache) -> list[SweepRun]:
    """Return one run per seed."""
    resolved = resolve_training_config(config_path, replace(options, seed=seeds[0], selects_best_model=False))
    check_new_run(resolved.config)
    if not resolved.config.get('val_dataloader'):
        raise InputError(f'{config_path} has no val_dataloader; a sweep requires one to compute its metrics.')
    for metric_cfg in iter_nested_dicts(resolved.config.val_evaluator):
        if get_type_name(metric_cfg) == 'ga_plugin.ProposalRecall':
            metric_cfg['curves'] = True
    runs = []
    for seed in seeds:
        validate_api_arguments({'seed': seed})
        config = copy.deepcopy(resolved.config)
        config.randomness.seed = seed
        # Drop the training dataset, because those of all configs may not fit in memory together.
        dataset_summary = resolved.data and replace(resolved.data, training_set=None, validation_set=None)
        settings = build_portable_settings(config, digest_cache)
        runs.append(
            SweepRun(
                Path(config_path).stem, seed, ResolvedConfig(config, resolved.log_messages, dataset_summary), settings
            )
        )
    return runs


def _train_run(run: SweepRun, work_dir: Path, commit: str | None) -> SweepResult:
    run.resolved.config.work_dir = str(work_dir)
    resume_checkpoint = find_last_checkpoint(work_dir)
    start_time = time.perf_counter()
    metrics = train(replace(run.resolved, resume_checkpoint=resume_checkpoint)).last_metrics
    seconds = None if resume_checkpoint else round(time.perf_counter() - start_time, 1)
    return SweepResult(run.name, run.seed, ga_plugin.__version__, commit, seconds, metrics, run.settings)


def _get_git_commit() -> str | None:
    repository_root = Path(ga_plugin.__file__).parent.parent
    if not (repository_root / '.git').exists():
        return None
    command = ['git', 'describe', '--always', '--dirty']
    return subprocess.run(command, cwd=repository_root, capture_output=True, text=True).stdout.strip() or None
