"""Select the images that `test` evaluates a model on. Known training images are selected only by `--split`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ga_plugin.checkpoint.saved_settings import get_innermost_dataset
from ga_plugin.config.split_alignment import build_manifest, exclude_training_images
from ga_plugin.config.stored_split import StoredSplit, read_manifest
from ga_plugin.config.trained_model import MALFORMED_SETTINGS_ERRORS, TrainedModel
from ga_plugin.datasets.checks.image_counts import describe_image_counts, find_readable_splits
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.shapes_dataset import get_shapes_ann_file
from ga_plugin.datasets.splits.holdout import Subsets
from ga_plugin.datasets.splits.manifest import MAX_COPY_DISTANCE, SUBSETS, SplitManifest
from ga_plugin.datasets.splits.split import Split, list_split_options
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_type_name

Logger = Callable[[str], None]


class _EmptySelectionError(InputError):
    """A dataset has no image for `--split`. With several datasets, the others are still evaluated."""


def select_evaluation_splits(
    model: TrainedModel, sources: Sequence[DataSource], split_name: str | None, log: Logger
) -> list[Split]:
    """Return the images of `sources` for `--split split_name`, or no split to keep the dataset of the model's config.

    `log` receives the image count of each split of `sources`, and the number of images that are not evaluated.
    """
    selector = _SplitSelector(model, split_name, log)
    if sources:
        return _join_selections([partial(selector.select_from_flags, source) for source in sources], log)
    run_splits = _get_configured_holdouts(model) if model.config_name and not split_name else _get_val_splits(model)
    return _join_selections([partial(selector.select_from_run, split) for split in run_splits], log)


def select_unseen_images(
    models: Sequence[TrainedModel], sources: Sequence[DataSource], split_name: str, log: Logger
) -> list[Split]:
    """Return the images of `sources` that none of `models` was trained on.

    They are from the split `split_name`. For 'val', a dataset without one offers all its images.
    """
    reader = AnnotationReader(lambda _: None)
    splits = _join_selections([partial(_find_split, source, split_name, reader) for source in sources], log)
    image_count = sum(len(reader.read(split).images) for split in splits)
    for model in models:
        if manifest := find_manifest(model, reader):
            splits = [exclude_training_images(split, manifest, reader) for split in splits]
        else:
            log(f'{model.path} does not record its training images, so they cannot be left out.')
    unseen_count = sum(len(reader.read(split).images) for split in splits)
    if not unseen_count:
        raise InputError(f'All {image_count:,} images of --data are training images of one of the models.')
    log(f'Evaluating {unseen_count:,} of {image_count:,} images; {image_count - unseen_count:,} are training images.')
    return splits


def find_manifest(model: TrainedModel, reader: AnnotationReader) -> SplitManifest | None:
    """Return the manifest that `model` stores. Without one, build it from the run's data, if that is at its path."""
    if manifest := read_manifest(model.checkpoint):
        return manifest
    with suppress(InputError, OSError, *MALFORMED_SETTINGS_ERRORS):
        if stored := StoredSplit.from_checkpoint(model.checkpoint, model.path):
            return stored.recover_manifest(_get_val_splits(model)[0], reader) if stored.split_file else None
        dataset_cfgs = [model.get_dataset_cfg(subset) for subset in SUBSETS]
        if all(get_type_name(dataset_cfg) == 'ga_plugin.CocoDataset' for dataset_cfg in dataset_cfgs):
            return build_manifest(*map(_list_splits, dataset_cfgs), reader=reader)
    return None


def _join_selections(selections: Sequence[Callable[[], Split]], log: Logger) -> list[Split]:
    """Call each of `selections`, one per dataset. Raise `InputError` if all are empty."""
    splits = []
    errors = []
    for select in selections:
        try:
            splits.append(select())
        except _EmptySelectionError as error:
            errors.append(error)
    if errors and not splits:
        raise errors[0]
    for empty_error in errors:
        log(str(empty_error))
    return splits


def _find_split(data: DataSource, split_name: str, reader: AnnotationReader) -> Split:
    """Return the split `split_name` of `data`, or all its images if it lacks a training or a validation split."""
    if split_name == 'test':
        if test := data.find(split_name, reader):
            return test
        raise _EmptySelectionError(data.build_missing_split_error(split_name))
    if declared := _find_declared_split(data, split_name, reader):
        return declared
    for name in ('train', 'trainval', None, 'val', 'test'):
        if unsplit := data.find(name, reader):
            return unsplit
    raise data.build_missing_split_error('val' if split_name == 'all' else split_name)


def _find_declared_split(data: DataSource, split_name: str, reader: AnnotationReader) -> Split | None:
    train = data.find('train', reader)
    val = data.find('val', reader)
    if split_name == 'all' and train and val:
        raise InputError('--split all is for data that has no splits. Choose train, val or test.')
    return {'train': train if val else None, 'val': val}.get(split_name)


class _SplitSelector:
    """Selects the images of one dataset for `model` and `--split split_name`."""

    def __init__(self, model: TrainedModel, split_name: str | None, log: Logger):
        self._model = model
        self._split_name = split_name
        self._log = log
        self._reader = AnnotationReader(lambda _: None)
        self._stored = StoredSplit.from_checkpoint(model.checkpoint, model.path)

    def select_from_flags(self, data: DataSource) -> Split:
        """Select from `data`, and log its image counts."""
        split = self._select_from_source(data)
        splits = find_readable_splits(data, ('train', 'val', 'test'), self._reader, self._log)
        if split.unfiltered not in splits.values():
            splits = {split.subset or 'the unsplit dataset': split.unfiltered, **splits}
        self._log(describe_image_counts(splits, self._reader))
        if self._split_name != 'train' and not split.holdout:
            self._log_training_images(split)
        return split

    def select_from_run(self, val: Split) -> Split:
        """Select from the dataset whose validation split in the model's run was `val`."""
        if self._stored and val.holdout and self._split_name in (None, 'train', 'val'):
            return _select_images(self._model, self._stored, val, self._split_name or 'val', self._reader, self._log)
        if self._split_name in (None, 'val'):
            return val
        return self._select_from_source(DataSource(val.annotations if val.format == 'yolo' else val.images))

    def _select_from_source(self, data: DataSource) -> Split:
        split_name = self._split_name or 'val'
        split = _find_split(data, split_name, self._reader)
        if not self._stored or split_name in ('all', 'test') or _find_declared_split(data, split_name, self._reader):
            return split
        return _select_images(self._model, self._stored, split, self._split_name, self._reader, self._log)

    def _log_training_images(self, split: Split) -> None:
        manifest = read_manifest(self._model.checkpoint)
        excluded_files = manifest and exclude_training_images(split, manifest, self._reader).excluded_files
        if excluded_files:
            self._log(
                f'{split}: the model was trained on {len(excluded_files.splitlines()):,} of these images, so its AP '
                'will be too high. ga-plugin compare leaves them out.'
            )


def _select_images(
    model: TrainedModel, stored: StoredSplit, data: Split, subset: str | None, reader: AnnotationReader, log: Logger
) -> Split:
    """Select from `data`, which has no validation split and may be the data that `stored` was made from."""
    data = data.unfiltered
    manifest = find_manifest(model, reader)
    if manifest:
        subsets, is_certain = _match_contents(manifest, data, subset, reader)
    else:
        subsets, is_certain = _match_names(stored, data, subset, reader)
    if subset != 'train' and 'train' not in subsets:
        return data
    if subset is None and not (is_certain and stored.split_file):
        raise InputError(
            f'{data} has no validation split, and may hold the training images of {model.path}. Add --split val '
            'if it is the data that the model was trained on, or --split all if it is not.'
        )
    subset = subset or 'val'
    if subset not in subsets:
        raise _EmptySelectionError(
            f'{data} has no image for --split {subset}: {subsets.count("train"):,} of its {len(subsets):,} images are '
            f'training images of {model.path}. To evaluate all of them, add --split all.'
        )
    log(
        f'{data}: evaluating {subsets.count(subset):,} of {len(subsets):,} images. By '
        f'{"content" if manifest else "file name"}, {subsets.count("train"):,} are training images of the model, and '
        f'{subsets.count(None):,} were in neither subset of its split. --split all evaluates every image.'
    )
    return stored.apply(data, subset, subsets, reader)


def _match_contents(
    manifest: SplitManifest, data: Split, subset: str | None, reader: AnnotationReader
) -> tuple[Subsets, bool]:
    """Return the subset of each image, and whether the match is certain.

    In the run's own dataset, added images are in neither subset. In any other, each unseen image counts as 'val'.
    """
    images = reader.get_automatic_split(data)
    identical_subsets = manifest.match_identical(images.file_names, images.fingerprints)
    similar_subsets = manifest.match_similar(images.fingerprints, MAX_COPY_DISTANCE)
    has_identical_files = any(identical_subsets)
    is_mostly_similar = similar_subsets.count(None) < len(similar_subsets) / 2
    if manifest.is_fixed_camera and (has_identical_files or not is_mostly_similar):
        similar_subsets = identical_subsets  # New images of a fixed camera also have close hashes.
    is_certain = has_identical_files or not manifest.is_fixed_camera
    subsets = identical_subsets if has_identical_files else similar_subsets
    has_val_subset = subsets.count('val') >= (1 if subset else manifest.count_images('val'))
    if subset == 'train' or ('train' in subsets and has_val_subset):
        return subsets, is_certain
    matches = zip(identical_subsets, similar_subsets, strict=True)
    return [identical or similar or 'val' for identical, similar in matches], is_certain


def _match_names(
    stored: StoredSplit, data: Split, subset: str | None, reader: AnnotationReader
) -> tuple[Subsets, bool]:
    """Like `_match_contents`, for a model that has only file names. Only an equal set of names counts as certain."""
    images = reader.read(data).images
    stored_stems = {name: {Path(path).stem for path in paths} for name, paths in stored.read_file_names().items()}
    stems = {Path(image.file_name).stem for image in images}
    if stored.split_file and subset != 'train' and stems.isdisjoint(stored_stems['train']):
        return ['val'] * len(images), True
    labeled_stems = {Path(image.file_name).stem for image in images if image.annotations}
    is_certain = labeled_stems <= stored_stems['train'] | stored_stems['val'] <= stems
    if subset is None and not is_certain:
        return ['train'] * len(images), False
    return stored.match_names(data, reader), is_certain


def _list_splits(dataset_cfg: Any) -> list[Split]:
    return list(map(Split.from_dataset_options, list_split_options(dataset_cfg)))


def _get_configured_holdouts(model: TrainedModel) -> list[Split]:
    """A run's saved config names an automatic split, which may have changed with the data since."""
    with suppress(*MALFORMED_SETTINGS_ERRORS):
        splits = _list_splits(get_innermost_dataset(model.build_config()[0].test_dataloader))
        if any(split.holdout for split in splits) and StoredSplit.from_checkpoint(model.checkpoint, model.path):
            return splits
    return []


def _get_val_splits(model: TrainedModel) -> list[Split]:
    with suppress(*MALFORMED_SETTINGS_ERRORS):
        dataset = model.get_dataset_cfg('val')
        if get_type_name(dataset) == 'ga_plugin.ShapesDataset':
            ann_file = get_shapes_ann_file(dataset['data_root'], dataset['num_images'], dataset['seed'])
            dataset = {'ann_file': ann_file, 'data_prefix': {'img': ann_file.parent}}
        splits = _list_splits(dataset)
        if all(split.annotations.exists() for split in splits):
            return splits
    raise InputError(f'The validation data of {model.path} is not here. Name it with --data.')
