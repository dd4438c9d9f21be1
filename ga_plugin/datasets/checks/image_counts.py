"""Count the images of a dataset by split, and the remaining images by the reason for their exclusion."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.formats.file_tree import IMAGE_SUFFIXES
from ga_plugin.datasets.formats.subsets import SampleIndex
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.split import Split
from ga_plugin.errors import InputError

NOT_ANNOTATED = 'have no annotation record or label file'
NOT_ASSIGNED = 'have a label file, but are in no list or directory of a split'
NOT_DECLARED = 'are in no directory or list of a split'
PREDICTED = 'are output of predict'


def find_readable_splits(
    source: DataSource, names: Iterable[str], reader: AnnotationReader, log: Callable[[str], None]
) -> dict[str, Split]:
    """Return the splits of `source` among `names`. An unreadable one is reported to `log` and omitted."""
    splits = {}
    for name in names:
        try:
            if split := source.find(name, reader):
                reader.read(split)
                splits[name] = split
        except (InputError, OSError) as error:  # Roboflow declares a test split even if it exports none.
            log(f'The {name} split is not counted: {error}')
    return splits


def describe_image_counts(splits: Mapping[str, Split], reader: AnnotationReader) -> str:
    """Return a log message with the image count of each of `splits`, and of the remaining images by reason."""
    counts = []
    paths_by_split = {}
    for name, split in splits.items():
        counts.append(f'{len(reader.read(split).images):,} in {name}')
        paths_by_split[name] = _resolve_image_paths(split, reader)
    try:
        paths_by_reason = _group_unassigned_images(splits.values(), set().union(*paths_by_split.values()), reader)
    except OSError as error:
        return f'Images: {", ".join(counts)}. Other images are not counted: {error}'

    unassigned_count = sum(map(len, paths_by_reason.values()))
    lines = [f'Images: {", ".join(counts)}, {unassigned_count:,} in no split.']
    for reason, paths in paths_by_reason.items():
        lines.append(f"  {len(paths):,} {reason}, such as '{paths[0]}'.")
    for first, second in combinations(splits, 2):
        if common_paths := paths_by_split[first] & paths_by_split[second]:
            lines.append(
                f"  {len(common_paths):,} are declared in {first} and in {second}, such as '{min(common_paths)}'."
            )
    return '\n'.join(lines)


def _resolve_image_paths(split: Split, reader: AnnotationReader) -> set[str]:
    find_image = reader.build_image_finder(split)
    paths = set()
    for image in reader.read(split).images:
        with suppress(InputError):  # reported when the dataset is built
            paths.add(find_image(image.file_name))
    return paths


def _group_unassigned_images(
    splits: Iterable[Split], assigned_paths: set[str], reader: AnnotationReader
) -> dict[str, list[str]]:
    reasons = {}
    for dataset in dict.fromkeys(replace(split, subset=None, holdout=None) for split in splits):
        reasons.update(_get_exclusion_reasons(dataset, reader))
    unassigned_paths = [path for path in reasons if path not in assigned_paths]
    # A link may lead to an image that a split has under another path.
    assigned_files = set(map(_get_file_identity, assigned_paths)) if unassigned_paths else set()
    paths_by_reason = defaultdict(list)
    for path in unassigned_paths:
        if _get_file_identity(path) not in assigned_files:
            paths_by_reason[reasons[path]].append(path)
    return paths_by_reason


def _get_exclusion_reasons(dataset: Split, reader: AnnotationReader) -> dict[str, str]:
    """For each image in the directory of `dataset`, by absolute path, the reason that applies if no split has it."""
    index = SampleIndex([]) if dataset.format == 'coco' else reader.get_index(dataset)
    images = reader.get_tree(dataset.images)
    labeled_paths = {images.get_absolute_path(sample.image) for sample in index.samples if sample.label_file}
    tree = reader.get_tree(index.declared_root or dataset.images)
    default_reason = NOT_DECLARED if dataset.format == 'yolo' and index.subsets else NOT_ANNOTATED
    reasons = {}
    for path in map(tree.get_absolute_path, tree.list_files(*IMAGE_SUFFIXES)):
        reasons[path] = NOT_ASSIGNED if path in labeled_paths else default_reason
    for path in map(tree.get_absolute_path, tree.list_predicted_images()):
        reasons[path] = PREDICTED
    return reasons


def _get_file_identity(path: str) -> tuple[int, int] | str:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino
