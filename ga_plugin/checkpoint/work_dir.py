"""The work directory of a training run: its files, its lock, and the archives of previous runs.

The top level belongs to one run. A new run moves the files of the previous run to `earlier_N/`, which is then a
complete work directory itself.
"""

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout
from mmengine.dist import is_main_process

from ga_plugin.errors import InputError
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.logging import log_info

POINTER_FILENAME = 'last_checkpoint'  # a text file with the absolute path of the last checkpoint
BEST_MODEL_FILENAME = 'model.safetensors'
METRICS_FILENAME = 'metrics.json'
CURVES_FILENAME = 'curves.png'
SPLIT_FILENAME = 'split.json'
REPORT_FILENAME = 'report.html'
LOCK_FILENAME = '.lock'
RESULT_FILENAMES = (BEST_MODEL_FILENAME, METRICS_FILENAME, CURVES_FILENAME, SPLIT_FILENAME, REPORT_FILENAME)
ARCHIVE_PREFIX = 'earlier_'
STAGING_DIRECTORY_NAME = '.earlier.partial'


def is_work_dir(directory: Path) -> bool:
    """Return whether a training run has used `directory` as its work directory."""
    return any((directory / name).exists() for name in (POINTER_FILENAME, BEST_MODEL_FILENAME, LOCK_FILENAME))


def find_last_checkpoint(work_dir: Path) -> Path | None:
    """Return the checkpoint that the pointer file of `work_dir` names, or None if there is no pointer file.

    The stored directory is stale after a move or a copy of `work_dir`, so the file is looked up by its name.
    """
    if not (work_dir / POINTER_FILENAME).is_file():
        return None
    stored_text = (work_dir / POINTER_FILENAME).read_text('utf-8').strip()
    stored_path = PureWindowsPath(stored_text)  # accepts both path separators
    directory = _find_legacy_checkpoint_directory(work_dir, stored_path.parent.name) or work_dir
    path = directory / stored_path.name
    if path.is_file():
        return path.absolute()
    # `CheckpointHook(out_dir=...)` saves outside the work directory. A checkpoint of another run is never used.
    external_path = Path(stored_text)
    if external_path.is_file() and not any(is_work_dir(parent) for parent in external_path.parents[:2]):
        return external_path
    raise InputError(
        f"'{work_dir / POINTER_FILENAME}' names the checkpoint {stored_path.name}, but '{path}' does not exist."
    )


def is_last_checkpoint(checkpoint: Path, work_dir: Path) -> bool:
    """Return whether the pointer file of `work_dir` names `checkpoint`."""
    return _resolve_last_checkpoint(work_dir) == checkpoint.resolve()


def find_model_file(model: str | Path) -> Path:
    """Return `model` if it is a file. For a work directory, return its best model, or else its last checkpoint."""
    path = Path(model)
    if not path.is_dir():
        return path
    if (path / BEST_MODEL_FILENAME).is_file():
        return path / BEST_MODEL_FILENAME
    if checkpoint := find_last_checkpoint(path):
        return checkpoint
    missing_files = f'no {BEST_MODEL_FILENAME} and no {POINTER_FILENAME}'
    raise InputError(f"'{path}' is not the work directory of a trained model: it has {missing_files}.")


@contextmanager
def lock_work_dir(work_dir: Path) -> Iterator[None]:
    """Lock `work_dir` for one training run. The operating system releases the lock if the process is killed."""
    if not is_main_process():
        yield
        return
    work_dir.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work_dir / LOCK_FILENAME).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is training in '{work_dir}'. Pass a different --work-dir.") from None
    with lock:
        for partial_path in work_dir.glob('*.pth.*.partial'):  # from a run that was killed during a save
            partial_path.unlink()
        yield


def archive_run(work_dir: Path, checkpoints: Sequence[Path], config_filename: str | None = None) -> None:
    """Move the run in `work_dir` to a new subdirectory `earlier_N`. Do nothing if it has no files.

    No file is removed before the archive is complete, so at any time the run is intact in one of the two directories.

    Args:
        work_dir: The work directory.
        checkpoints: The checkpoints in the directory that the new run saves to.
        config_filename: The name under which the new run saves its config in `work_dir`.
    """
    last_path = _resolve_last_checkpoint(work_dir)
    if checkpoints and last_path not in [path.resolve() for path in checkpoints]:  # they may be an older run's
        if _complete_legacy_archive(work_dir, checkpoints):
            checkpoints = []
        elif last_path:
            _create_archive(work_dir, checkpoints, None)
            _remove_files(checkpoints)
            checkpoints = []
    filenames = [*RESULT_FILENAMES, config_filename] if config_filename else RESULT_FILENAMES
    paths = [work_dir / name for name in filenames if (work_dir / name).is_file()] + list(checkpoints)
    if paths or last_path:
        archive = _create_archive(work_dir, paths, last_path)
        log_info(f'Moved the previous run in this work directory to {archive}.')
    _remove_files([work_dir / POINTER_FILENAME, *paths])  # the pointer first, so that it never names a missing file


def _resolve_last_checkpoint(work_dir: Path) -> Path | None:
    with suppress(InputError):
        if path := find_last_checkpoint(work_dir):
            return path.resolve()
    return None


def _create_archive(work_dir: Path, paths: Sequence[Path], last_path: Path | None) -> Path:
    """Link `paths` and the last checkpoint into a staging directory, and rename that to the next free `earlier_N`."""
    candidates = (work_dir / f'{ARCHIVE_PREFIX}{number}' for number in itertools.count(1))
    archive = next(path for path in candidates if not path.exists())
    staging_directory = work_dir / STAGING_DIRECTORY_NAME
    shutil.rmtree(staging_directory, ignore_errors=True)  # from a killed run; it has only duplicates
    staging_directory.mkdir()
    _link_files([*paths, last_path] if last_path else paths, staging_directory)
    if last_path:
        write_atomic(staging_directory / POINTER_FILENAME, str(archive.absolute() / last_path.name))
    return staging_directory.rename(archive)


def _link_files(paths: Sequence[Path], directory: Path) -> None:
    for path in paths:
        target = directory / path.name
        if target.exists():
            continue
        try:
            os.link(path.resolve(), target)
        except OSError:  # another file system, or one without hard links
            write_atomic(target, path.read_bytes())


def _remove_files(paths: Sequence[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


# In the legacy layout, checkpoints were never moved: the first run's stayed at the top level, each later run saved to
# a timestamped subdirectory, and `earlier_N` had only the pointer file.


def _find_legacy_checkpoint_directory(work_dir: Path, stored_directory_name: str) -> Path | None:
    """Return the checkpoint directory of `work_dir` in the legacy layout, or None if it has the current layout."""
    if stored_directory_name.startswith(ARCHIVE_PREFIX):
        return None
    is_archive = re.fullmatch(rf'{ARCHIVE_PREFIX}\d+', work_dir.resolve().name)
    root = work_dir.resolve().parent if is_archive else work_dir
    if stored_directory_name.replace('_', '').isdecimal() and (root / stored_directory_name).is_dir():
        return root / stored_directory_name
    return root if is_archive else None


def _complete_legacy_archive(work_dir: Path, checkpoints: Sequence[Path]) -> bool:
    """Move `checkpoints` to the `earlier_N` whose pointer file names one of them. Return whether there is one."""
    for archive in work_dir.glob(f'{ARCHIVE_PREFIX}*'):
        last_path = _resolve_last_checkpoint(archive)
        if last_path and last_path in map(Path.resolve, checkpoints):
            _link_files(checkpoints, archive)
            write_atomic(archive / POINTER_FILENAME, str(archive.absolute() / last_path.name))
            _remove_files(checkpoints)
            return True
    return False
