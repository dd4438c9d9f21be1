"""Which images each subset of a YOLO dataset has, by its data.yaml, its Darknet .data file, or its lists."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ga_plugin.datasets.formats.file_tree import (
    DEFAULT_SUBSET,
    IMAGE_SUFFIXES,
    SPLIT_WORDS,
    FileTree,
    ImageMatch,
    get_directory_split,
    normalize_file_name,
    parse_split_name,
)
from ga_plugin.datasets.formats.image_lists import (
    ListEntry,
    build_listed_samples,
    read_image_list,
    read_listed_subsets,
    resolve_declared_path,
)
from ga_plugin.datasets.formats.subsets import Sample, SampleIndex, assign_subsets, derive_training_subset
from ga_plugin.datasets.records import read_label_bytes, read_label_lines
from ga_plugin.errors import InputError

CLASS_LIST_SUFFIXES = ('classes.txt', '.names', '_darknet.labels')
YAML_SUFFIXES = ('.yaml', '.yml')
DARKNET_SUFFIX = '.data'
MAX_YAML_BYTES = 5_000_000  # ten times the names of 20,000 classes, and a few seconds of parsing
YAML_NULLS = ('', '~', 'null', 'None')


class Source(NamedTuple):
    """A directory or list file that a subset declares."""

    subset: str
    name: str  # as declared
    path: str | None  # None if nothing matches
    is_exact: bool


def is_class_list(path: str | Path) -> bool:
    """Return whether `path` is named like a file with one class name per line."""
    return str(path).lower().endswith(CLASS_LIST_SUFFIXES)


def is_darknet_data(path: str | Path) -> bool:
    """Return whether `path` is named like a Darknet .data file."""
    return str(path).lower().endswith(DARKNET_SUFFIX)


def read_settings(path: Path) -> dict[str, Any]:
    """Read a data.yaml or a Darknet .data file. Every value stays text, so a class may be named 'no' or '007'."""
    if is_class_list(path):
        return {}
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f'{path} exceeds the limit of {MAX_YAML_BYTES:,} bytes.')
    if is_darknet_data(path):
        pairs = (line.partition('=') for line in read_label_lines(path) if not line.lstrip().startswith(('#', ';')))
        return {key.strip(): value.strip() for key, separator, value in pairs if separator}
    try:
        content = yaml.load(read_label_bytes(path), yaml.BaseLoader)
    except (RecursionError, yaml.YAMLError) as error:
        raise InputError(f'{path} is not valid YAML: {error}') from error
    return content if isinstance(content, dict) else {}


def get_declared_sources(settings: dict[str, Any]) -> dict[str, list[str]]:
    """Return each subset's directories and list files. CVAT names a list's key after its subset, whatever that is."""
    standard_sources = defaultdict(list)
    other_sources = defaultdict(list)
    for key, value in settings.items():
        values = value if isinstance(value, list) else [value]
        names = [name.strip().replace('\\', '/') for name in values if isinstance(name, str) and name not in YAML_NULLS]
        for name in names:
            if key.lower() in SPLIT_WORDS:
                standard_sources[SPLIT_WORDS[key.lower()]].append(name)
            elif parse_split_name(key) or posixpath.basename(name) == f'{key}.txt' != 'names.txt':
                other_sources[parse_split_name(key) or DEFAULT_SUBSET].append(name)
    return other_sources | standard_sources


def build_yolo_index(path: Path, images: FileTree) -> SampleIndex:
    """Index the dataset that `path` describes: a data.yaml, a Darknet .data file, or a class list."""
    settings = read_settings(path)
    if declared_sources := get_declared_sources(settings):
        return _index_declared_sources(path, settings, declared_sources, images)
    candidates = [_build_sample(images, image) for image in images.list_files(*IMAGE_SUFFIXES)]
    labeled_directories = {posixpath.dirname(sample.image) for sample in candidates if sample.label_file}
    labeled_splits = {sample.directory_split for sample in candidates if sample.label_file}
    # A split without any label file stays, so that reading it fails and training does not replace it by a holdout.
    samples = [
        sample
        for sample in candidates
        if posixpath.dirname(sample.image) in labeled_directories
        or sample.directory_split not in (None, *labeled_splits)
    ]
    listed = read_listed_subsets(images, images, [])
    listed = {
        subset: [sample if sample.error else _build_sample(images, sample.image) for sample in listed_samples]
        for subset, listed_samples in listed.items()
    }
    index = assign_subsets(samples, listed)
    labeled_samples = [sample for sample in samples if posixpath.dirname(sample.image) in labeled_directories]
    return SampleIndex(labeled_samples or candidates, index.subsets)


def _build_sample(images: FileTree, image: str) -> Sample:
    return Sample(image, _find_label_file(images.get_absolute_path(image)), get_directory_split(image))


def _find_label_file(image_path: str) -> str | None:
    """Under `labels` instead of the last directory named `images`, or else beside the image."""
    sibling_path = os.path.splitext(image_path)[0] + '.txt'
    components = sibling_path.split(os.sep)
    indices = [
        index
        for index, component in enumerate(components)
        if normalize_file_name(component) in ('images', 'jpegimages')
    ]
    candidates = [
        os.sep.join([*components[:index], name, *components[index + 1 :]])
        for index in indices[-1:]
        for name in ('labels', 'Labels')
    ]
    return next(filter(os.path.isfile, (*candidates, sibling_path)), None)


def _index_declared_sources(
    path: Path, settings: dict[str, Any], declared_sources: dict[str, list[str]], images: FileTree
) -> SampleIndex:
    root = _resolve_root(path, settings, [name for names in declared_sources.values() for name in names])
    sources = [
        _resolve_source(path, root, subset, name) for subset, names in declared_sources.items() for name in names
    ]
    entries_by_subset: dict[str, list[ListEntry]] = {subset: [] for subset in declared_sources}
    for source in sources:
        try:
            entries_by_subset[source.subset] += _read_source(path, root, source, sources, images)
        except InputError as error:
            entries_by_subset[source.subset].append(ListEntry(str(path), source.name, None, error=str(error)))
    subsets = build_listed_samples(entries_by_subset, lambda image: [_build_sample(images, image)])
    samples = [sample for subset_samples in subsets.values() for sample in subset_samples]
    # Ultralytics requires `val`, so a dataset without a validation split repeats `train` there.
    if 'train' in subsets and set(subsets.get('val', ())) == set(subsets['train']):
        subsets.pop('val', None)
    declared_root = None if root == os.path.abspath(path.parent) else Path(root)
    return SampleIndex(samples, derive_training_subset(subsets), declared_root)


def _resolve_root(path: Path, settings: dict[str, Any], source_names: list[str]) -> str:
    """Return the directory that `path:` declares, or that of the data.yaml if it holds none of the sources.

    Ultralytics resolves a relative value against its working or datasets directory. Those are taken to be the
    data.yaml's directory, its parent, or our working directory.
    """
    directory = os.path.abspath(path.parent)
    declared_root = settings.get('path')
    if not isinstance(declared_root, str) or declared_root in YAML_NULLS:
        return directory
    declared_root = os.path.expanduser(declared_root.replace('\\', '/'))
    candidates = [os.path.join(directory, declared_root)]
    if posixpath.normpath(declared_root) != '.':
        candidates += [os.path.join(os.path.dirname(directory), declared_root), declared_root]
    candidates += _generate_path_suffixes(declared_root, directory)
    relative_paths = [*source_names, *(name.removeprefix('../') for name in source_names)]
    for candidate in map(os.path.abspath, candidates):
        source_paths = (os.path.join(candidate, name) for name in relative_paths)
        if os.path.isdir(candidate) and any(map(os.path.exists, source_paths)):
            return candidate
    return directory


def _generate_path_suffixes(name: str, directory: str) -> Iterator[str]:
    """Yield each trailing subpath of the path `name` below `directory`, longest first."""
    components = posixpath.normpath(name).split('/')
    for start, component in enumerate(components):
        if component not in ('', '..'):
            yield os.path.abspath(os.path.join(directory, *components[start:]))


def search_path_suffix(name: str, directory: str) -> str | None:
    """Return the longest trailing subpath of `name` that exists in `directory`, as for Roboflow's '../train/images'."""
    return next(filter(os.path.exists, _generate_path_suffixes(name, directory)), None)


def _resolve_source(path: Path, root: str, subset: str, name: str) -> Source:
    if is_darknet_data(path):
        exact_path = resolve_declared_path(name, [root])
    else:
        exact_path = os.path.abspath(os.path.join(root, name))
    if exact_path and os.path.exists(exact_path):
        return Source(subset, name, exact_path, is_exact=True)
    return Source(subset, name, search_path_suffix(name, root), is_exact=False)


def _are_nested(first: str, second: str) -> bool:
    return Path(first).is_relative_to(second) or Path(second).is_relative_to(first)


def _read_source(path: Path, root: str, source: Source, sources: list[Source], images: FileTree) -> list[ListEntry]:
    missing_message = f"{path} declares {source.subset}: '{source.name}', which does not exist in '{root}'."
    if source.path is None:
        raise InputError(f'{missing_message} Nothing is downloaded.')
    for other in () if source.is_exact else sources:
        is_overlapping = other.path and _are_nested(source.path, other.path)
        if is_overlapping and not _are_nested(source.name, other.name):
            raise InputError(f"{missing_message} The only match belongs to {other.subset}: '{other.name}'.")
    if not os.path.isdir(source.path):
        return _read_list_source(source.path, source.subset, root, images)
    directory = FileTree(source.path)
    image_paths = map(directory.get_absolute_path, directory.list_files(*IMAGE_SUFFIXES))
    return [ListEntry(str(path), image, ImageMatch(images.get_relative_path(image))) for image in image_paths]


def _read_list_source(list_file: str, subset: str, root: str, images: FileTree) -> list[ListEntry]:
    """A list outside `images` belongs to another directory, which is then the one to search for a missing path."""
    if Path(list_file).is_relative_to(images.root):
        return read_image_list(list_file, subset, root, images, {})
    tree = FileTree(root if Path(list_file).is_relative_to(root) else os.path.dirname(list_file))
    entries = read_image_list(list_file, subset, tree.root, tree, {})
    for index, entry in enumerate(entries):
        if entry.match:
            image = images.get_relative_path(tree.get_absolute_path(entry.match.image))
            entries[index] = entry._replace(match=entry.match._replace(image=image))
    return entries
