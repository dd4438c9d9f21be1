"""Detect the format of an exported dataset, and where each of its splits is."""

import mmap
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ga_plugin.datasets.formats.coco import read_json
from ga_plugin.datasets.formats.file_tree import DEFAULT_SUBSET, FileTree, parse_split_name
from ga_plugin.datasets.formats.subsets import SampleIndex
from ga_plugin.datasets.formats.yolo_classes import find_class_file
from ga_plugin.datasets.formats.yolo_layout import (
    CLASS_LIST_SUFFIXES,
    DARKNET_SUFFIX,
    YAML_SUFFIXES,
    get_declared_sources,
    read_settings,
)
from ga_plugin.datasets.splits.split import Split, Splits
from ga_plugin.errors import InputError
from ga_plugin.utils.output_paths import CONVERTED_DATASET_MARKER

# These take precedence over any other file.
STANDARD_COCO_PATHS = re.compile(
    r'(train|val|test)\.json|annotations/instances_(train|val)2017\.json|(train|valid|test)/_annotations\.coco\.json'
)
# COCO, LVIS and Datumaro put these beside the boxes.
OTHER_TASKS = re.compile('captions|image_info|keypoints|labels_|minival|panoptic|stuff')
LABEL_DIRECTORY_NAMES = ('annotations', 'labels')  # whose images are beside them, and not inside
MAX_PROBED_FILES = 50  # of each suffix, to detect the format
CONVERTED_FILE_NAMES = ('train.json', 'val.json', 'test.json')  # written by `check-data --save-as coco`
CONVERTED_HEADER_BYTES = 128


def discover_splits(
    path: Path, get_tree: Callable[[Path], FileTree], get_index: Callable[[Split], SampleIndex]
) -> Splits:
    """Return the candidates for each split at `path`.

    Args:
        path: A dataset's directory, a COCO file, a data.yaml, a Darknet .data file or a class list.
        get_tree: Returns the files in a directory.
        get_index: Returns the samples of a dataset that has label files per image.
    """
    directory = path if path.is_dir() else path.parent
    root = directory.absolute().parent if directory.absolute().name.lower() in LABEL_DIRECTORY_NAMES else directory
    if path.is_file() and path.suffix.lower() == '.json':
        return {None: [Split(path, root)]}
    tree = get_tree(root)
    if path.is_file():
        if not path.name.lower().endswith((*YAML_SUFFIXES, DARKNET_SUFFIX, *CLASS_LIST_SUFFIXES)):
            raise InputError(
                f"'{path}' is not COCO JSON, a data.yaml or a Darknet .data file. For other formats, name the "
                "dataset's directory."
            )
        splits: Splits = defaultdict(list)
        _add_subsets(splits, Split(path, Path(tree.root), 'yolo'), get_index)
        return dict(splits)

    # The output of `check-data --save-as coco` duplicates its source, so it is read only in the source's absence.
    json_paths = tree.list_files('.json')
    converted_paths = {json_path for json_path in json_paths if _is_converted_file(root, json_path)}
    source_paths = [json_path for json_path in json_paths if json_path not in converted_paths]
    splits = _search_directory(root, tree, source_paths, get_index)
    if converted_paths and splits.keys().isdisjoint({'train', 'trainval', None}):
        # In the root, converted files may be combined with the user's own validation or test file.
        fallback_paths = [json_path for json_path in converted_paths if not splits or '/' not in json_path]
        return _search_directory(root, tree, source_paths + sorted(fallback_paths), get_index)
    return splits


def _is_converted_file(root: Path, json_path: str) -> bool:
    if posixpath.basename(json_path) not in CONVERTED_FILE_NAMES:
        return False
    with (root / json_path).open('rb') as file:
        return CONVERTED_DATASET_MARKER.encode() in file.read(CONVERTED_HEADER_BYTES)


def _search_directory(
    root: Path, tree: FileTree, json_paths: list[str], get_index: Callable[[Split], SampleIndex]
) -> Splits:
    """Return the candidates for each split in `tree`. Of its JSON files, only `json_paths` are considered."""
    splits: Splits = defaultdict(list)
    for json_path in filter(STANDARD_COCO_PATHS.fullmatch, json_paths):
        splits[parse_split_name(json_path)].append(Split(root / json_path, root))
    if {'train', 'val'} <= splits.keys():
        return dict(splits)
    probed_paths = json_paths[:MAX_PROBED_FILES]
    if any(_contains_words(root / json_path, 'shapes', 'imagePath') for json_path in probed_paths):
        _add_subsets(splits, Split(root, root, 'labelme'), get_index)
        probed_paths = []
    probed_paths = [json_path for json_path in probed_paths if not OTHER_TASKS.search(json_path)]
    for json_path in probed_paths:
        is_added = STANDARD_COCO_PATHS.fullmatch(json_path)
        if not is_added and _contains_words(root / json_path, '"images"', '"annotations"'):
            splits[parse_split_name(json_path)].append(Split(root / json_path, root))
    xml_paths = tree.list_files('.xml')[:MAX_PROBED_FILES]
    if any(_contains_words(root / xml_path, '<annotation', '</annotation>') for xml_path in xml_paths):
        _add_subsets(splits, Split(root, root, 'voc'), get_index)
    for dataset in _find_yolo_datasets(tree):
        # Tools for the other formats write class lists too.
        if not splits or any(sample.label_file for sample in get_index(dataset).samples):
            _add_subsets(splits, dataset, get_index)
    for json_path in probed_paths:
        if parse_split_name(json_path) in {'train', 'val'} - splits.keys():
            read_json(root / json_path)  # raises for a truncated file, which is not a missing split
    return dict(splits)


def _add_subsets(splits: Splits, dataset: Split, get_index: Callable[[Split], SampleIndex]) -> None:
    subsets = get_index(dataset).subsets
    if not subsets:
        splits[None].append(dataset)
    for subset in subsets:
        if subset != DEFAULT_SUBSET:
            splits[subset].append(replace(dataset, subset=subset))
        elif subsets.keys().isdisjoint({'train', 'trainval'}):
            splits[None].append(replace(dataset, subset=subset))


def _find_yolo_datasets(tree: FileTree) -> list[Split]:
    """The outermost data.yaml files, or else .data files, or else the first class list."""
    root = Path(tree.root)
    for suffixes in (YAML_SUFFIXES, (DARKNET_SUFFIX,)):
        candidates = [root / path for path in tree.list_files(*suffixes)[:MAX_PROBED_FILES]]
        if paths := list(filter(_describes_yolo_dataset, candidates)):
            min_depth = min(len(path.parts) for path in paths)
            return [Split(path, root, 'yolo') for path in paths if len(path.parts) == min_depth]
    class_files = [find_class_file((root / path).parent) for path in tree.list_files(*CLASS_LIST_SUFFIXES)[:1]]
    return [Split(path, root, 'yolo') for path in class_files if path]


def _describes_yolo_dataset(path: Path) -> bool:
    if path.suffix.lower() == DARKNET_SUFFIX:
        is_candidate = _contains_words(path, 'names', 'classes', '=')
    else:
        is_candidate = _contains_words(path, 'train') or _contains_words(path, 'names:')
    if not is_candidate:
        return False
    settings = read_settings(path)
    return bool({'names', 'nc'} & settings.keys() and get_declared_sources(settings))


def _contains_words(path: Path, *words: str) -> bool:
    """Return whether the UTF-8 or UTF-16 file at `path` contains all `words`, without parsing it."""
    if not path.stat().st_size:
        return False
    with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(
            all(content.find(word.encode(encoding).rstrip(b'\0')) >= 0 for word in words)
            for encoding in ('utf-8', 'utf-16-le')
        )
