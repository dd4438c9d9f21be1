"""Read the splits of a dataset in any format, and cache the results for the duration of one command."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ga_plugin.datasets.formats.coco import read_coco
from ga_plugin.datasets.formats.coco_images import CocoImageResolver
from ga_plugin.datasets.formats.discovery import discover_splits
from ga_plugin.datasets.formats.file_tree import FileTree, are_disjoint_splits
from ga_plugin.datasets.formats.labelme import build_labelme_index, read_labelme
from ga_plugin.datasets.formats.subsets import SampleIndex
from ga_plugin.datasets.formats.voc import build_voc_index, read_voc
from ga_plugin.datasets.formats.yolo import read_yolo
from ga_plugin.datasets.formats.yolo_layout import build_yolo_index
from ga_plugin.datasets.records import AnnotationFile, pause_garbage_collection
from ga_plugin.datasets.splits.holdout import AutomaticSplit
from ga_plugin.datasets.splits.split import Split, Splits
from ga_plugin.errors import InputError
from ga_plugin.utils.logging import log_info


class AnnotationReader:
    """Parses each annotation file once.

    Args:
        log: Receives each message about the data, so that a run can defer them until its log file is open.
    """

    def __init__(self, log: Callable[[str], None] | None = None):
        self.log = log or log_info
        self._splits: dict[Path, Splits] = {}
        self._files: dict[tuple[Path, str | None], AnnotationFile] = {}
        self._trees: dict[Path, FileTree] = {}
        self._automatic_splits: dict[str, AutomaticSplit] = {}
        self._indices: dict[tuple[str, Path, Path], SampleIndex] = {}
        self._coco_resolvers: dict[tuple[Path, Path], CocoImageResolver] = {}

    def get_tree(self, directory: Path) -> FileTree:
        """Return the files below `directory`."""
        return self._trees.setdefault(directory.absolute(), FileTree(directory))

    def find_splits(self, path: Path) -> Splits:
        """Return the candidates for each split in the dataset at `path`."""
        if path not in self._splits:
            self._splits[path] = discover_splits(path, self.get_tree, self.get_index)
        return self._splits[path]

    @pause_garbage_collection()
    def get_index(self, split: Split) -> SampleIndex:
        """Return the samples of the dataset that `split` belongs to, for the formats with label files per image."""
        key = split.format, split.annotations.absolute(), split.images.absolute()
        if key not in self._indices:
            self._indices[key] = self._build_index(split)
        return self._indices[key]

    @pause_garbage_collection()
    def read(self, split: Split) -> AnnotationFile:
        """Return the image records and the categories of `split`."""
        key = split.annotations.resolve(), split.subset
        if key not in self._files:
            self._files[key] = self._parse_annotations(split)
            for description, count in self._files[key].correction_counts.items():
                self.log(f'{split.unfiltered}: {count:,} {description}')
        if split.holdout:
            return self.get_automatic_split(split).select_subset(split.holdout['part'])
        content = self._files[key]
        if split.excluded_files:
            excluded_names = set(split.excluded_files.split('\n'))
            return replace(content, images=[image for image in content.images if image.file_name not in excluded_names])
        return content

    def get_automatic_split(self, split: Split) -> AutomaticSplit:
        """Return both subsets of the split that `split.holdout` defines. They are computed once."""
        options = sorted({**(split.holdout or {}), 'part': None}.items())
        key = repr((split.annotations.resolve(), split.images.resolve(), split.subset, options))
        if key not in self._automatic_splits:
            content = self.read(split.unfiltered)
            find_image_paths = partial(self.find_image_paths, split.unfiltered)
            self._automatic_splits[key] = AutomaticSplit(split, content, find_image_paths)
        return self._automatic_splits[key]

    def find_image_paths(self, split: Split) -> dict[str, str]:
        """Return the path of each image of `split`, by its `file_name`."""
        find_image = self.build_image_finder(split)
        try:
            return {image.file_name: find_image(image.file_name) for image in self.read(split).images}
        except InputError as error:
            raise InputError(f'{split.annotations}: {error}.') from error

    def build_image_finder(self, split: Split) -> Callable[[str], str]:
        """Return a function from the `file_name` of an image in `split` to its path. It raises if there is none."""
        if split.format == 'coco':
            get_other_resolvers = cache(partial(self._list_other_coco_resolvers, split))
            return partial(self._get_coco_resolver(split).find_image, get_other_resolvers=get_other_resolvers)
        tree = self.get_tree(split.images)
        extracted_paths = self.read(split.unfiltered).extracted_paths
        return lambda name: extracted_paths.get(name) or tree.get_absolute_path(name)

    def _get_coco_resolver(self, split: Split) -> CocoImageResolver:
        key = split.annotations.absolute(), split.images.absolute()
        if key not in self._coco_resolvers:
            unsplit = split.unfiltered
            self._coco_resolvers[key] = CocoImageResolver(
                unsplit, self.get_tree(split.images), self.read(unsplit).images
            )
        return self._coco_resolvers[key]

    def _list_other_coco_resolvers(self, split: Split) -> list[CocoImageResolver]:
        """Return those of the other splits in the image directory of `split`, discovered or named by flags."""
        own_resolver = self._get_coco_resolver(split)
        discovered_splits: Splits = {}
        with suppress(InputError, OSError):  # an error in another split is reported when that split is read
            discovered_splits = self.find_splits(split.images)
        for name, candidates in discovered_splits.items():
            for candidate in candidates:
                if candidate.format == 'coco' and are_disjoint_splits(name, own_resolver.split_name):
                    with suppress(InputError):
                        self._get_coco_resolver(candidate)
        resolvers = self._coco_resolvers.values()
        return [
            resolver for resolver in resolvers if resolver.tree is own_resolver.tree and resolver is not own_resolver
        ]

    def _build_index(self, split: Split) -> SampleIndex:
        images = self.get_tree(split.images)
        match split.format:
            case 'yolo':
                return build_yolo_index(split.annotations.absolute(), images)
            case 'voc':
                return build_voc_index(self.get_tree(split.annotations), images)
            case 'labelme':
                return build_labelme_index(self.get_tree(split.annotations), images)
        raise InputError(f"A dataset's format must be coco, yolo, voc or labelme, not {split.format!r}.")

    def _parse_annotations(self, split: Split) -> AnnotationFile:
        if split.format == 'coco':
            return read_coco(split.annotations)
        label_files = self.get_index(split).group_label_files(split.subset)
        if split.format == 'yolo':
            return read_yolo(split.annotations.absolute(), self.get_tree(split.images), label_files)
        if split.format == 'voc':
            return read_voc(label_files)
        return read_labelme(self.get_tree(split.images), label_files)
