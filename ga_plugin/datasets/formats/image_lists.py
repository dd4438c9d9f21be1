"""Text files that list the images of a subset: VOC's ImageSets, and the lists of Darknet, Ultralytics and Paddle."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ga_plugin.datasets.formats.file_tree import (
    DEFAULT_SUBSET,
    SPLIT_WORDS,
    FileTree,
    ImageMatch,
    are_disjoint_splits,
    get_directory_split,
    get_stem,
    is_image,
    normalize_file_name,
    parse_split_name,
)
from ga_plugin.datasets.formats.subsets import Sample, Subsets
from ga_plugin.datasets.records import read_label_lines
from ga_plugin.errors import InputError

PADDLE_LINE = re.compile(r'(.+?\.\w+)\s+(.+\.xml)', re.IGNORECASE)  # an image and its label file
CLASS_LIST_LINE = re.compile(r'.+\s(-1|0|1)')  # an image id, and whether the image has the class
OTHER_IMAGE_SETS = re.compile(r'(^|/)imagesets/(action|layout|segmentation)/')  # VOC's other tasks
MAX_LINE_BYTES = 8192  # two paths of the greatest length


class ListEntry(NamedTuple):
    """One line of a list file, resolved."""

    list_file: str
    name: str  # the image as the line declares it
    match: ImageMatch | None
    label_file: str | None = None  # if the list declares one
    error: str | None = None


def find_image_lists(tree: FileTree, images: FileTree) -> dict[str, list[str]]:
    """Return the absolute paths of the list files in `tree` by subset: those in ImageSets/Main, if it has any."""
    text_files = tree.list_files('.txt')
    list_paths = [path for path in text_files if _is_image_set(tree, path)] or [
        path
        for path in text_files
        if parse_split_name(get_stem(path))
        and not OTHER_IMAGE_SETS.search(normalize_file_name(path))
        and _starts_with_image(tree.get_absolute_path(path), images)
    ]
    # train.txt takes precedence over train_small.txt in the same directory.
    exact_lists = {
        (posixpath.dirname(path), SPLIT_WORDS[get_stem(path)]) for path in list_paths if get_stem(path) in SPLIT_WORDS
    }
    lists = defaultdict(list)
    for path in list_paths:
        subset = parse_split_name(get_stem(path)) or get_directory_split(path) or DEFAULT_SUBSET
        if get_stem(path) in SPLIT_WORDS or (posixpath.dirname(path), subset) not in exact_lists:
            lists[subset].append(tree.get_absolute_path(path))
    return lists


def _is_image_set(tree: FileTree, path: str) -> bool:
    """Whether `path` is a list in ImageSets/Main, and not that of a single class, such as cat_train.txt."""
    if not normalize_file_name(posixpath.dirname(path)).endswith('imagesets/main'):
        return False
    return not ('_' in get_stem(path) and CLASS_LIST_LINE.fullmatch(_read_first_line(tree.get_absolute_path(path))))


def _starts_with_image(path: str, images: FileTree) -> bool:
    name, _ = _parse_line(_read_first_line(path))
    return is_image(name) or images.has_image_stem(_add_suffix(name))


def _read_first_line(path: str) -> str:
    with open(path, 'rb') as file:
        lines = file.read(MAX_LINE_BYTES).decode('utf-8-sig', 'replace').strip().splitlines()
    return lines[0].strip() if lines else ''


def _parse_line(line: str) -> tuple[str, str | None]:
    """Return the image and, for a line of Paddle's, the label file. CVAT quotes a name that contains spaces."""
    line = line.strip().replace('\\', '/')
    pair = PADDLE_LINE.fullmatch(line)
    if pair and is_image(pair[1]):
        return pair[1], pair[2]
    return line.strip('"'), None


def _add_suffix(name: str) -> str:
    """An image id may contain dots, so it needs a suffix before its stem is taken."""
    return name if is_image(name) or name.lower().endswith('.xml') else f'{name}.xml'


def resolve_declared_path(name: str, base_directories: Sequence[str]) -> str | None:
    """Return the existing path that a Darknet-style `name` declares, without any search.

    Such a path is relative to the working directory of its tool: one of `base_directories`, the parent of the last, or
    ours. CVAT prefixes 'data/', which stands for the exported directory.
    """

    def generate_candidates() -> Iterator[str]:
        for relative_path in dict.fromkeys((name, name.removeprefix('data/'))):
            for directory in base_directories:
                yield os.path.join(directory, relative_path)
        if not name.startswith('./'):
            yield os.path.join(os.path.dirname(base_directories[-1]), name)
            yield name

    return next((os.path.abspath(path) for path in generate_candidates() if os.path.exists(path)), None)


def read_image_list(
    list_file: str, subset: str, root: str, images: FileTree, samples_by_label_file: Mapping[str, Sample]
) -> list[ListEntry]:
    """Resolve each line of `list_file`: an image path, an image id, or an image path and a label path.

    Args:
        list_file: The absolute path of the list.
        subset: The subset that it declares.
        root: The dataset's directory.
        images: Searched for an image whose declared path does not exist.
        samples_by_label_file: The labeled images, by the case-folded absolute path of their label file.
    """
    base_directories = [os.path.dirname(list_file), root]
    source = images.get_relative_path(list_file)
    annotations_directory = os.path.normpath(os.path.join(list_file, '../../../Annotations'))

    @cache
    def group_label_files() -> dict[tuple[str, str], list[str]]:
        label_files = defaultdict(list)
        for sample in samples_by_label_file.values():
            if sample.label_file:
                label_files[sample.image, get_stem(sample.label_file)].append(sample.label_file)
        return label_files

    def search_label_file(label_name: str, image: str) -> str:
        candidates = group_label_files()[image, get_stem(label_name)]
        if len(candidates) != 1:
            raise InputError(f"there is no label file '{label_name}'")
        return candidates[0]

    def resolve_entry(name: str, label_name: str | None) -> ListEntry:
        if not is_image(name):
            label_key = normalize_file_name(os.path.join(annotations_directory, _add_suffix(name)))
            if sample := samples_by_label_file.get(label_key):
                return ListEntry(list_file, name, ImageMatch(sample.image), sample.label_file, sample.error)
        if is_image(name) and (path := resolve_declared_path(name, base_directories)):
            match: ImageMatch | None = ImageMatch(images.get_relative_path(path))
        else:
            match = images.search_image(_add_suffix(name), source, subset, any_suffix=not is_image(name))
        if match is None:
            raise InputError('there is no such image')
        if label_name is None:
            return ListEntry(list_file, name, match)
        label_file = resolve_declared_path(label_name, base_directories) or search_label_file(label_name, match.image)
        return ListEntry(list_file, name, match, label_file)

    entries = []
    for line in filter(str.strip, read_label_lines(list_file)):
        name, label_name = _parse_line(line)
        try:
            entries.append(resolve_entry(name, label_name))
        except InputError as error:
            entries.append(ListEntry(list_file, name, None, error=f"{list_file} lists '{name}', but {error}."))
    return entries


def build_listed_samples(
    entries_by_subset: Mapping[str, Sequence[ListEntry]], get_samples: Callable[[str], Sequence[Sample]]
) -> Subsets:
    """Turn list entries into samples. One whose search ended on an image of another subset becomes an error.

    Args:
        entries_by_subset: The resolved lines of each subset's lists.
        get_samples: Returns the samples of an image whose list entry declares no label file.
    """
    matches_by_image = defaultdict(set)
    for subset, entries in entries_by_subset.items():
        for entry in entries:
            if entry.match:
                matches_by_image[entry.match.image].add((subset, entry.match))

    def build_samples(subset: str, entry: ListEntry) -> Sequence[Sample]:
        if entry.error or not entry.match:
            return [Sample(entry.name, error=entry.error)]
        image = entry.match.image
        for other_subset, other_match in matches_by_image[image]:
            if other_subset != subset and not are_disjoint_splits(subset, other_subset):
                continue
            if entry.match.conflicts_with(other_match, is_other_split=other_subset != subset):
                error = (
                    f"{entry.list_file} lists '{entry.name}', which does not exist. The only match, '{image}', "
                    f'belongs to another entry, in the {other_subset} split.'
                )
                return [Sample(entry.name, error=error)]
        return [Sample(image, entry.label_file)] if entry.label_file else get_samples(image)

    return {
        subset: [sample for entry in entries for sample in build_samples(subset, entry)]
        for subset, entries in entries_by_subset.items()
    }


def read_listed_subsets(tree: FileTree, images: FileTree, samples: Sequence[Sample]) -> Subsets:
    """Return the subsets that the list files in `tree` declare. `samples` are the labeled images."""
    samples_by_label_file = {normalize_file_name(sample.label_file): sample for sample in samples if sample.label_file}
    samples_by_image = defaultdict(list)
    for sample in samples:
        samples_by_image[sample.image].append(sample)
    entries_by_subset: dict[str, list[ListEntry]] = defaultdict(list)
    for subset, list_files in find_image_lists(tree, images).items():
        for list_file in list_files:
            if entries := read_image_list(list_file, subset, tree.root, images, samples_by_label_file):
                entries_by_subset[subset] += entries
    return build_listed_samples(entries_by_subset, lambda image: samples_by_image.get(image) or [Sample(image)])
