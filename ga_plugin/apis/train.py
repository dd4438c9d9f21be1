"""Train a config and evaluate the result."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ga_plugin.checkpoint.work_dir import is_last_checkpoint, lock_work_dir
from ga_plugin.config.building import convert_build_errors, use_default_scope
from ga_plugin.config.evaluators import get_result_files
from ga_plugin.config.resolution import ResolvedConfig
from ga_plugin.engine.hooks.checkpoint_validation_hook import CheckpointValidationHook
from ga_plugin.engine.hooks.run_results_hook import RunResultsHook
from ga_plugin.engine.interruption import save_on_signals
from ga_plugin.engine.process_state import preserve_process_state
from ga_plugin.engine.progress import show_progress
from ga_plugin.engine.runner import Runner
from ga_plugin.utils.logging import capture_warnings, log_info
from ga_plugin.utils.output_paths import check_output_paths
from ga_plugin.visualization.curves import CurvesHook
from ga_plugin.visualization.report_hook import ReportHook


@dataclass(frozen=True)
class TrainingResult:
    """The metrics are empty for a run without validation. Only the main process has `best_metrics` and `best_iter`."""

    best_metrics: dict[str, float]  # of model.safetensors
    best_iter: int | None  # the iteration at which model.safetensors was saved
    last_metrics: dict[str, float]  # of the last iteration, so not biased by selection on the validation data
    last_iter: int


@preserve_process_state()
@capture_warnings()
def train(resolved: ResolvedConfig) -> TrainingResult:
    """Train a resolved config in its `work_dir`, from its `resume_checkpoint` if it has one."""
    assert resolved.data is not None
    config = resolved.config
    work_dir = Path(config.work_dir)
    check_output_paths(get_result_files(config.get('val_evaluator')))
    with lock_work_dir(work_dir), use_default_scope(config):
        continues_last_run = bool(
            resolved.resume_checkpoint and is_last_checkpoint(resolved.resume_checkpoint, work_dir)
        )
        results = RunResultsHook(config, continues_last_run, resolved.data.held_out, resolved.data.manifest)
        runner = _build_runner(resolved)
        for hook in (CheckpointValidationHook(), results, CurvesHook(), ReportHook(results)):
            runner.register_hook(hook)
        with closing(runner):
            with show_progress(runner), save_on_signals(runner):
                runner.train()
            if not results.metrics and runner.val_loop is not None:  # The run was resumed after its last iteration.
                runner.val_loop.run()
    return TrainingResult(results.best_meta['metrics'], results.best_meta['iter'], results.metrics, runner.iter)


def _build_runner(resolved: ResolvedConfig) -> Runner:
    runner_config = resolved.build_runner_config()
    datasets = (resolved.data.training_set, resolved.data.validation_set) if resolved.data else ()
    with convert_build_errors(runner_config):
        runner = Runner.from_cfg(runner_config)
        for message in resolved.log_messages:
            log_info(message)
        runner.build_for_training(*datasets)
    return runner
