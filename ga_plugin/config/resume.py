"""Find the checkpoint that `--resume` names, and restore the data settings that it was trained with."""

from pathlib import Path

from mmengine.config import Config

from ga_plugin.checkpoint.io import get_saved_settings
from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.checkpoint.work_dir import find_last_checkpoint
from ga_plugin.config.intensity import set_intensity_range
from ga_plugin.config.split_alignment import exclude_from_validation, list_splits, set_subsets
from ga_plugin.config.stored_split import StoredSplit, read_manifest
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.manifest import SUBSETS
from ga_plugin.errors import InputError


def find_resume_checkpoint(config: Config, resume: str | None) -> Path | None:
    """Return the checkpoint to resume, or None for a new run.

    Args:
        config: Its `resume` and `load_from` apply if `resume` is None.
        resume: A checkpoint, a run directory, or 'auto' for the last checkpoint in `config.work_dir`, if it has one.
    """
    if resume is None and config.get('resume'):
        resume = config.get('load_from') or 'auto'
    if resume is None:
        return None
    if resume == 'auto':
        return find_last_checkpoint(Path(config.work_dir))
    checkpoint = find_last_checkpoint(Path(resume)) if Path(resume).is_dir() else Path(resume)
    if not checkpoint or not checkpoint.is_file():
        raise InputError(f"There is no checkpoint at '{resume}' to resume.")
    return checkpoint


def restore_data_settings(config: Config, model: TrainedModel, reader: AnnotationReader) -> list[str]:
    """Give `config` the splits and the intensity range of `model`, the checkpoint to resume. Return log messages."""
    _restore_splits(config, model, reader)
    saved_range = get_intensity_range(get_saved_settings(model.checkpoint))
    if saved_range is None and get_intensity_range(config) is None:
        return []
    set_intensity_range(config, saved_range)
    return [f'The resumed run keeps intensity_range={saved_range} from {model.path}.']


def _restore_splits(config: Config, model: TrainedModel, reader: AnnotationReader) -> None:
    path = model.path
    stored = StoredSplit.from_checkpoint(model.checkpoint, path)
    splits = [split for split in list_splits(config, 'train') if split.holdout]
    hint = f"Repeat the first run's flags, or start a new schedule from its weights with --load-from {path}"
    if bool(stored) != bool(splits):
        descriptions = {True: 'an automatic split', False: "the data's own split"}
        raise InputError(
            f'{path} was trained on {descriptions[bool(stored)]}, not on {descriptions[bool(splits)]}. {hint}'
        )
    if manifest := read_manifest(model.checkpoint):
        exclude_from_validation(config, manifest, reader)
    if stored is None:
        return
    for split in splits:
        images = reader.get_automatic_split(split)
        if images.seed != stored.seed:
            raise InputError(f'{path} was trained with --split-seed {stored.seed}, not {images.seed}. {hint}')
        if manifest:
            subsets = manifest.match_identical(images.file_names, images.fingerprints)
        else:
            subsets = stored.match_names(split, reader)
        set_subsets(config, split, subsets, reader)
    for subset in SUBSETS:
        subset_splits = list_splits(config, subset)
        if subset_splits and not any(reader.read(split).images for split in subset_splits):
            raise InputError(f"{splits[0].annotations} has none of the '{subset}' images of {path}. {hint}")
