"""Resolve the `file_name` of a COCO image to a file."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from ga_plugin.datasets.formats.file_tree import FileTree, ImageMatch, get_directory_split, parse_split_name
from ga_plugin.datasets.records import ImageRecord
from ga_plugin.datasets.splits.split import Split
from ga_plugin.errors import InputError


class CocoImageResolver:
    """A `file_name` is relative to the annotation file or to the image directory. Only a missing one is searched for.

    Args:
        split: The annotation file and its image directory.
        tree: The files in that directory.
        images: The file's image records.
    """

    def __init__(self, split: Split, tree: FileTree, images: Sequence[ImageRecord]):
        source = tree.get_relative_path(split.annotations)
        self._source = split.annotations.name if source.startswith('../') else source
        self._base_directories = dict.fromkeys((tree.get_absolute_path(posixpath.dirname(self._source)), tree.root))
        self._images = images
        self._matches: dict[str, ImageMatch | None] = {}
        self.split = split
        self.split_name = parse_split_name(self._source)
        self.tree = tree

    def find_image(self, name: str, get_other_resolvers: Callable[[], Sequence['CocoImageResolver']]) -> str:
        """Return the absolute path for `name`. Raises if there is none, or if a search ends on another record's file.

        Args:
            name: A `file_name` in this annotation file.
            get_other_resolvers: Returns those of the other splits. Called only when needed, since it parses them.
        """
        match = self._match_image(name)
        if match is None:
            raise InputError(f"there is no file '{name}' in '{self.split.images}'")
        if match.is_exact:
            return self.tree.get_absolute_path(match.image)
        is_in_own_directory = self.split_name and get_directory_split(match.image) == self.split_name
        for resolver in (self,) if is_in_own_directory else (self, *get_other_resolvers()):
            if owner_name := resolver._find_conflicting_name(match, is_other_split=resolver is not self):
                raise InputError(
                    f"there is no file '{name}' in '{self.split.images}'; the only match, '{match.image}', belongs "
                    f"to '{owner_name}' in {resolver.split}"
                )
        return self.tree.get_absolute_path(match.image)

    def _match_image(self, name: str) -> ImageMatch | None:
        if name not in self._matches:
            paths = (os.path.join(directory, name) for directory in self._base_directories)
            if path := next(filter(os.path.isfile, paths), None):
                self._matches[name] = ImageMatch(self.tree.get_relative_path(path))
            else:
                self._matches[name] = self.tree.search_image(name, self._source, self.split_name)
        return self._matches[name]

    @cached_property
    def _names_by_image(self) -> dict[str, set[str]]:
        names_by_image = defaultdict(set)
        for image in self._images:
            with suppress(InputError):  # reported when that image is read
                if match := self._match_image(image.file_name):
                    names_by_image[match.image].add(image.file_name)
        return names_by_image

    def _find_conflicting_name(self, match: ImageMatch, is_other_split: bool) -> str | None:
        for name in sorted(self._names_by_image.get(match.image, ())):
            own_match = self._matches[name]
            if own_match and match.conflicts_with(own_match, is_other_split):
                return name
        return None
