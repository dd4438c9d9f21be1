"""Write a training run's report.html, which describes the model in its model.safetensors."""

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.checkpoint.work_dir import CURVES_FILENAME, REPORT_FILENAME
from ga_plugin.engine.hooks.run_results_hook import RunResultsHook
from ga_plugin.evaluation.coco_metric import get_error_analysis
from ga_plugin.evaluation.error_analysis import ErrorAnalysis
from ga_plugin.visualization.report import write_report


class ReportHook(Hook):
    """Reports the best evaluation that `results` has recorded. Other evaluations update only the training curves."""

    priority = 'BELOW_NORMAL'  # after the hooks that select the best model and write curves.png

    def __init__(self, results: RunResultsHook):
        self.results = results
        self._best_evaluation: tuple[str, dict[str, float], ErrorAnalysis | None] | None = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        work_dir = Path(runner.work_dir)
        if self.results.best_iter == runner.iter:
            title = f'{work_dir.name}, after step {runner.iter:,} of {runner.max_iters:,}'
            self._best_evaluation = (title, self.results.metrics, get_error_analysis(runner.val_loop))
        if self._best_evaluation:
            write_report(
                work_dir / REPORT_FILENAME,
                *self._best_evaluation,
                curves_path=work_dir / CURVES_FILENAME,
                intensity_range=get_intensity_range(runner.cfg),
            )
