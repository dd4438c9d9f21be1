"""Write a run's outputs other than its checkpoints: the config, the split, the metrics and the best model."""

import json
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ga_plugin.checkpoint.io import build_inference_meta, read_safetensors_meta, save_inference_checkpoint
from ga_plugin.checkpoint.work_dir import (
    BEST_MODEL_FILENAME,
    METRICS_FILENAME,
    POINTER_FILENAME,
    RESULT_FILENAMES,
    SPLIT_FILENAME,
    archive_run,
)
from ga_plugin.datasets.coco_dataset import UNKNOWN_CLASSES_KEY
from ga_plugin.datasets.splits.manifest import MANIFEST_KEY, SplitManifest
from ga_plugin.engine.hooks.checkpoint_hook import list_checkpoints
from ga_plugin.evaluation.coco_metric import get_error_analysis
from ga_plugin.models.detectors.submodules import unwrap_model
from ga_plugin.utils.files import FORMAT_KEY, write_atomic

# The best model has the highest value of the first metric whose name ends with one of these.
KEY_METRIC_SUFFIXES = ('/bbox_mAP', '/mAP', '/AR@300')


def collect_metrics(metrics: dict[str, Any] | None, loop: Any) -> dict[str, float]:
    """Return `metrics` without mmengine's timings, plus the error analysis of `loop`, which is too long to log."""
    values = {name: float(value) for name, value in (metrics or {}).items() if '/' in name}
    if error_analysis := get_error_analysis(loop):
        values |= error_analysis.compute_metrics()
    unknown_classes = getattr(loop.dataloader.dataset, 'metainfo', {}).get(UNKNOWN_CLASSES_KEY, {})
    return values | {f'not_evaluated/{name}': box_count for name, box_count in unknown_classes.items()}


@master_only
def write_metrics(path: Path, metrics: dict[str, float]) -> None:
    """Write `metrics` to `path` as JSON."""
    write_atomic(path, json.dumps(metrics, indent=2) + '\n')


class RunResultsHook(Hook):
    """Writes the outputs of a run. A previous run in the work directory is archived once this one has a result.

    Args:
        config: The config to save.
        resumes_in_place: Whether the run resumes the last checkpoint of its own work directory.
        split_file_names: The image file names of each subset of an automatic split.
        manifest: The record of the run's images, for its checkpoints.
    """

    priority = 'ABOVE_NORMAL'  # before EMAHook swaps out the averaged weights that were evaluated

    def __init__(
        self,
        config: Config,
        resumes_in_place: bool,
        split_file_names: dict[str, list[str]] | None,
        manifest: SplitManifest,
    ):
        self.config = config
        self.work_dir = Path(config.work_dir)
        self.metrics: dict[str, float] = {}  # of the latest evaluation
        self.best_iter: int | None = None  # of the best model, if this process wrote it
        # The metadata of the best model, which may predate a resume. Only the main process has it.
        self.best_meta: dict[str, Any] = {'iter': None, 'metrics': {}}
        self._owns_directory = resumes_in_place
        self._has_written_setup = False
        self._split_file_names = split_file_names
        self._manifest_meta = {MANIFEST_KEY: manifest.encode()}
        source_path = Path(config.filename or 'config.py')
        would_overwrite_source = source_path.resolve() == (self.work_dir / source_path.name).resolve()
        self._config_filename = None if would_overwrite_source else source_path.name

    def before_train_epoch(self, runner: Runner) -> None:
        filenames = filter(None, [*RESULT_FILENAMES, POINTER_FILENAME, self._config_filename])
        if not any((self.work_dir / name).exists() for name in filenames) and not list_checkpoints(runner):
            self._prepare_work_dir(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._prepare_work_dir(runner)
        checkpoint['meta']['dataset_meta'] = checkpoint['meta'].get('dataset_meta', {}) | self._manifest_meta

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self.metrics = collect_metrics(metrics, runner.val_loop)
        self._prepare_work_dir(runner)
        self._save_model_if_best(runner)
        write_metrics(self.work_dir / METRICS_FILENAME, self.best_meta['metrics'])

    def after_train(self, runner: Runner) -> None:
        if runner.val_loop is None:
            self._prepare_work_dir(runner)
            self._save_model_if_best(runner)

    @master_only
    def _prepare_work_dir(self, runner: Runner) -> None:
        """Archive the previous run, and write the split and the config. Later calls do nothing."""
        if not self._owns_directory:
            archive_run(self.work_dir, list_checkpoints(runner), self._config_filename)
            self._owns_directory = True
        if self._has_written_setup:
            return
        if self._split_file_names:
            write_atomic(
                self.work_dir / SPLIT_FILENAME, json.dumps({FORMAT_KEY: 1, **self._split_file_names}, indent=1)
            )
        if self._config_filename:
            write_atomic(self.work_dir / self._config_filename, self.config.dump())
        self._has_written_setup = True

    @master_only
    def _save_model_if_best(self, runner: Runner) -> None:
        path = self.work_dir / BEST_MODEL_FILENAME
        key_metrics = (name for suffix in KEY_METRIC_SUFFIXES for name in self.metrics if name.endswith(suffix))
        key_metric = next(key_metrics, None)
        if key_metric and path.exists():
            self.best_meta = read_safetensors_meta(path)
            if self.best_meta['metrics'].get(key_metric, 0) > self.metrics[key_metric]:
                return
        dataset_meta = getattr(runner.train_dataloader.dataset, 'metainfo', {}) | self._manifest_meta
        meta = build_inference_meta(self.config.to_dict(), dataset_meta)
        self.best_meta = {**meta, 'iter': runner.iter, 'metrics': self.metrics}
        save_inference_checkpoint(path, unwrap_model(runner.model), self.best_meta)
        self.best_iter = runner.iter
        score_text = f', with the best {key_metric} so far: {self.metrics[key_metric]:.3f}' if key_metric else ''
        runner.logger.info(f'Saved the model of step {runner.iter} to {path}{score_text}.')
