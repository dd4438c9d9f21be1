"""Write checkpoints atomically and without pickled objects, so that `torch.load(weights_only=True)` opens them."""

import re
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook as MMEngineCheckpointHook
from mmengine.runner import EpochBasedTrainLoop, Runner, find_latest_checkpoint
from torch import Tensor

from ga_plugin.checkpoint.io import FORMAT_VERSION
from ga_plugin.checkpoint.work_dir import POINTER_FILENAME, archive_run, is_last_checkpoint
from ga_plugin.engine.hooks.finite_loss_hook import make_divergence_error
from ga_plugin.engine.runner_differences import warn_about_runner_differences
from ga_plugin.errors import InputError
from ga_plugin.registry import HOOKS
from ga_plugin.utils.files import FORMAT_KEY, write_atomic

CHECKPOINT_NAMES_KEY = 'own_checkpoints'  # in the message hub: the file names of this run's checkpoints, oldest first
DEFAULT_FILENAME_PATTERN = r'(epoch|iter)_\d+\.pth'


@dataclass(frozen=True)
class TrainingProgress:
    """The completed epochs and iterations of a run. The field names are keys of a checkpoint's `meta`."""

    epoch: int
    iter: int
    batches: int = 0  # of the current epoch, in an epoch-based loop


class _AtomicWriteBackend(LocalBackend):
    def put(self, obj: bytes, filepath: str | Path) -> None:
        write_atomic(Path(filepath), obj)


register_backend('ga_plugin', _AtomicWriteBackend)


def list_checkpoints(runner: Runner) -> list[Path]:
    """Return the periodic and best checkpoints in the hook's output directory, which is set in `before_train`.

    Files with other names, such as a user's pretrained weights, are not listed.
    """
    directory = Path(runner.work_dir)
    pattern = DEFAULT_FILENAME_PATTERN
    for hook in runner.hooks:
        if isinstance(hook, MMEngineCheckpointHook):
            directory = Path(hook.out_dir or directory)
            pattern += '|' + r'\d+'.join(map(re.escape, re.split(r'\{.*?\}', hook.filename_tmpl)))
    return sorted(path for path in directory.glob('*') if re.fullmatch(f'(best_.+_)?({pattern})', path.name))


@HOOKS.register_module()
class CheckpointHook(MMEngineCheckpointHook):
    """mmengine's hook for local directories. It deletes only this run's checkpoints, and only after a save.

    Args:
        **kwargs: The arguments of mmengine's `CheckpointHook`.
    """

    out_dir: str

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        self.backend_args = {'backend': 'ga_plugin'}
        self.saved_progress: TrainingProgress | None = None
        self._owns_directory = False  # whether the checkpoints in `out_dir` are this run's

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        meta = checkpoint.get('meta', {})
        self.saved_progress = TrainingProgress(meta.get('epoch', 0), meta.get('iter', 0), meta.get('batches', 0))

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        warn_about_runner_differences(runner)  # Every packaged config has this hook.
        resume_path = None
        if runner.iter:  # MMDetection's train.py leaves `load_from` empty for an automatic resume
            resume_path = runner.cfg.get('load_from') or find_latest_checkpoint(runner.work_dir)
        else:
            self.saved_progress = None  # a loaded checkpoint gave only the initial weights
        if resume_path and self._is_own_last_checkpoint(Path(resume_path), Path(runner.work_dir)):
            self._continue_run(runner, resume_path)
        else:
            self._start_run(runner)

    def _is_own_last_checkpoint(self, checkpoint: Path, work_dir: Path) -> bool:
        directories = (Path(self.out_dir).resolve(), work_dir.resolve())
        is_inside = any(checkpoint.resolve().is_relative_to(directory) for directory in directories)
        return is_inside and is_last_checkpoint(checkpoint, work_dir)

    def _continue_run(self, runner: Runner, resume_path: str) -> None:
        self._owns_directory = True
        self.out_dir = str(Path(resume_path).absolute().parent)
        runner.message_hub.update_info('last_ckpt', resume_path)
        # In a copied work directory, the stored paths still name the files of the original.
        best_paths = self._get_best_paths()
        self._set_best_paths({key: str(Path(self.out_dir, Path(path).name)) for key, path in best_paths.items()})

    def _start_run(self, runner: Runner) -> None:
        message_hub = runner.message_hub
        message_hub.update_info(CHECKPOINT_NAMES_KEY, [])
        for key in list(message_hub.runtime_info):
            if key.startswith(('best_ckpt', 'best_score')):
                message_hub.pop_info(key)
        self._set_best_paths({})  # otherwise a better score would delete the best checkpoint of the resumed run
        # Work directories with the same base name share a directory under `out_dir`.
        work_dir = Path(runner.work_dir)
        checkpoints = list_checkpoints(runner) if Path(self.out_dir) != work_dir else []
        if checkpoints and not any(is_last_checkpoint(path, work_dir) for path in checkpoints):
            raise InputError(
                f"'{self.out_dir}' has checkpoints that are not those of the run in '{work_dir}'. Move them, or set "
                'a different default_hooks.checkpoint.out_dir.'
            )

    def _get_best_paths(self) -> dict[str, str]:
        """Return the best checkpoints by metric. With a single `save_best` metric, the key is ''."""
        paths = {'': getattr(self, 'best_ckpt_path', None), **getattr(self, 'best_ckpt_path_dict', {})}
        return {key: path for key, path in paths.items() if path}

    def _set_best_paths(self, paths: dict[str, str]) -> None:
        self.best_ckpt_path = paths.get('')
        self.best_ckpt_path_dict = {key: paths.get(key) for key in getattr(self, 'key_indicators', ())}

    def _save_best_checkpoint(self, runner: Runner, metrics: dict[str, Any]) -> None:
        """mmengine deletes the previous best checkpoint before it writes the new one. This reverses the order."""
        previous_paths = self._get_best_paths()
        self._set_best_paths({})
        super()._save_best_checkpoint(runner, metrics)
        best_paths = previous_paths | self._get_best_paths()
        self._set_best_paths(best_paths)
        if is_main_process():
            for path in set(previous_paths.values()) - set(best_paths.values()):
                Path(path).unlink(missing_ok=True)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, int]) -> None:
        batch_count = 0
        if not self.by_epoch and isinstance(runner.train_loop, EpochBasedTrainLoop):
            batch_count = max(0, meta['iter'] - meta['epoch'] * len(runner.train_dataloader))
        progress = TrainingProgress(meta['epoch'], meta['iter'], batch_count)
        self.save_checkpoint(runner, self.filename_tmpl.format(step), progress)

    def save_checkpoint(self, runner: Runner, filename: str, progress: TrainingProgress) -> None:
        """Save the state at `progress` as `filename`, update the pointer file, and then apply `max_keep_ckpts`."""
        for key, tensor in runner.model.state_dict().items():
            if isinstance(tensor, Tensor) and not tensor.isfinite().all():
                raise make_divergence_error(runner, f"The weights of '{key}' are not finite")
        path = str(Path(self.out_dir, filename))
        filenames = [name for name in runner.message_hub.get_info(CHECKPOINT_NAMES_KEY, []) if name != filename]
        filenames.append(filename)
        stale_filenames = filenames[: -self.max_keep_ckpts] if self.max_keep_ckpts > 0 else []
        runner.message_hub.update_info(CHECKPOINT_NAMES_KEY, filenames[len(stale_filenames) :])
        runner.message_hub.update_info('last_ckpt', path)
        runner.save_checkpoint(
            self.out_dir,
            filename,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=asdict(progress),
            backend_args=self.backend_args,
        )
        self.last_ckpt = path
        self.saved_progress = progress
        if is_main_process():
            write_atomic(Path(runner.work_dir, POINTER_FILENAME), path)
            for name in stale_filenames:
                Path(self.out_dir, Path(name).name).unlink(missing_ok=True)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # Under MMDetection's train.py, no results hook has archived the previous run.
        if not self._owns_directory and (checkpoints := list_checkpoints(runner)):
            archive_run(Path(runner.work_dir), checkpoints)
        self._owns_directory = True
        checkpoint['meta'][FORMAT_KEY] = FORMAT_VERSION
        hub_state = checkpoint['message_hub']
        hub_state['log_scalars'] = {}  # `HistoryBuffer` objects
        hub_state['resumed_keys'] = dict.fromkeys(hub_state['runtime_info'], True)
        checkpoint.update({key: _convert_to_builtin(value) for key, value in checkpoint.items() if key != 'state_dict'})


def _convert_to_builtin(value: Any) -> Any:
    """Recursively replace NumPy values and container subclasses with built-in types."""
    if isinstance(value, Counter):  # the milestones of `MultiStepLR`, which `weights_only` accepts
        return value
    if isinstance(value, dict):
        return {key: _convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_to_builtin(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_convert_to_builtin(item) for item in value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
