"""Make a run's splits agree with each other and with the model that it continues, so that nothing leaks.

Automatic splits adapt to the others. A validation split that the data declares only loses training images.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mmengine.config import Config

from ga_plugin.config.data import iter_split_cfgs
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.fingerprints import MAX_SIMILAR_DISTANCE, compute_fingerprints
from ga_plugin.datasets.splits.holdout import AutomaticSplit, Subsets, apply_subsets
from ga_plugin.datasets.splits.manifest import SUBSETS, SplitManifest
from ga_plugin.datasets.splits.run_images import RunImages
from ga_plugin.datasets.splits.split import Split
from ga_plugin.errors import InputError


def align_splits(config: Config, previous_manifest: SplitManifest | None, reader: AnnotationReader) -> None:
    """Fix the automatic splits of a new run in `config`. `previous_manifest` is that of the model in `load_from`.

    An image that the earlier model or another dataset has in a subset gets that subset, and so do its near-duplicates.
    """
    train_splits = list_splits(config, 'train')
    automatic_splits = [split for split in train_splits if split.holdout]
    if previous_manifest is None and len(train_splits) < 2:
        return
    manifests = [previous_manifest] if previous_manifest else []
    if 0 < len(automatic_splits) < len(train_splits):
        declared_splits = ([split for split in list_splits(config, name) if not split.holdout] for name in SUBSETS)
        manifests.append(build_manifest(*declared_splits, reader=reader))
    for split in automatic_splits:
        images = reader.get_automatic_split(split)
        fixed_subsets = _find_fixed_subsets(images, manifests)
        subsets, description = images.complete_subsets(fixed_subsets)
        reader.log(
            f'{split.unfiltered}: {sum(map(bool, fixed_subsets)):,} of {len(subsets):,} images keep their subset from '
            f'the earlier model or another dataset. {description}'.rstrip()
        )
        set_subsets(config, split, subsets, reader)
        manifests.append(reader.get_automatic_split(_select_subset(split, subsets, reader)).build_manifest())
    if previous_manifest:
        exclude_from_validation(config, previous_manifest, reader)
    val_splits = list_splits(config, 'val')
    if val_splits and not any(reader.read(split).used_class_names for split in val_splits):
        raise InputError(
            f'{" and ".join(str(split.unfiltered) for split in val_splits)}: no labeled image is left for validation. '
            'Each was a training image of the earlier model, or is needed for training. Add images that are new.'
        )


def list_splits(config: Config, stage: str) -> list[Split]:
    """Return the splits that the dataloader of `stage` reads with a `ga_plugin.CocoDataset`."""
    return list(map(Split.from_dataset_options, iter_split_cfgs(config, stage)))


def build_manifest(train: Iterable[Split], val: Iterable[Split], *, reader: AnnotationReader) -> SplitManifest:
    """Return the manifest of the images in the splits `train` and `val`."""
    paths = ([path for split in splits for path in reader.find_image_paths(split).values()] for splits in (train, val))
    return RunImages(*paths).build_manifest()


def set_subsets(config: Config, split: Split, subsets: Subsets, reader: AnnotationReader) -> None:
    """Give the images of the automatic split `split` their `subsets`, in every dataloader of `config`."""
    for split_cfg in iter_split_cfgs(config, 'train', 'val', 'test'):
        other_split = Split.from_dataset_options(split_cfg)
        if other_split.holdout and other_split.unfiltered == split.unfiltered:
            split_cfg['holdout'] = _select_subset(other_split, subsets, reader).holdout


def exclude_from_validation(config: Config, manifest: SplitManifest, reader: AnnotationReader) -> None:
    """Leave the training images of `manifest` out of the declared validation splits of `config`."""
    filtered_splits = {}  # The val and the test dataloader usually read the same split.
    for split_cfg in iter_split_cfgs(config, 'val', 'test'):
        split = Split.from_dataset_options(split_cfg)
        if split.holdout or not split.annotations.exists():
            continue
        if repr(split) not in filtered_splits:
            filtered_splits[repr(split)] = exclude_training_images(split, manifest, reader)
            if count := len(reader.read(split).images) - len(reader.read(filtered_splits[repr(split)]).images):
                reader.log(f'{split}: {count:,} images are left out, because the earlier model was trained on them.')
        if excluded_files := filtered_splits[repr(split)].excluded_files:
            split_cfg['excluded_files'] = excluded_files


def exclude_training_images(split: Split, manifest: SplitManifest, reader: AnnotationReader) -> Split:
    """Return `split` without the images that `manifest` has in training and not in validation."""
    paths = reader.find_image_paths(split)
    file_names = list(paths)
    fingerprints = compute_fingerprints(list(paths.values()))
    subsets = manifest.match_copies(file_names, fingerprints)
    val_matches = manifest.select_subset('val').match_identical(file_names, fingerprints)
    matches = zip(file_names, subsets, val_matches, strict=True)
    excluded_names = [name for name, subset, val_match in matches if subset == 'train' and not val_match]
    return replace(split, excluded_files='\n'.join(filter(None, [split.excluded_files, *excluded_names])) or None)


def _find_fixed_subsets(images: AutomaticSplit, manifests: Sequence[SplitManifest]) -> Subsets:
    """Return the subset that `manifests` give each of `images`, or None. 'train' takes precedence."""
    fixed_subsets: Subsets = [None] * len(images.file_names)
    for manifest in manifests:
        for index, subset in enumerate(
            manifest.match_copies(images.file_names, images.fingerprints, MAX_SIMILAR_DISTANCE)
        ):
            if subset and fixed_subsets[index] != 'train':
                fixed_subsets[index] = subset
    return fixed_subsets


def _select_subset(split: Split, subsets: Subsets, reader: AnnotationReader) -> Split:
    assert split.holdout is not None
    images = reader.get_automatic_split(split)
    return apply_subsets(split, split.holdout['part'], images.seed, images.file_names, subsets)
