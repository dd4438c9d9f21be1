"""The files under a dataset's directory, and the search for an image whose declared path does not exist."""

import filecmp
import math
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ga_plugin.datasets.formats.predict_outputs import find_predict_outputs
from ga_plugin.errors import InputError

# HEIC is listed so that such files are reported as unreadable, and not skipped.
IMAGE_SUFFIXES = (
    *('.avif', '.bmp', '.gif', '.heic', '.jfif', '.jp2', '.jpe', '.jpeg', '.jpg', '.mpo', '.pbm', '.pgm', '.png'),
    *('.pnm', '.ppm', '.tif', '.tiff', '.webp'),
)
SPLIT_WORDS = {
    **dict.fromkeys(('train', 'training'), 'train'),
    **dict.fromkeys(('val', 'valid', 'validation'), 'val'),
    **dict.fromkeys(('test', 'testing'), 'test'),
    'trainval': 'trainval',
}
DEFAULT_SUBSET = 'default'  # CVAT's name for the images that no split names
IMAGE_DIRECTORY_NAMES = {'data', 'image', 'images', 'img', 'imgs', 'jpegimages'}


def normalize_file_name(name: str) -> str:
    """Normalize `name`, since one written on Windows or macOS may differ in case and in Unicode form."""
    return (name if name.isascii() else unicodedata.normalize('NFKC', name)).strip().casefold()


@lru_cache(maxsize=4096)
def parse_split_name(path: str) -> str | None:
    """The last split that a relative path names, as 'annotations/instances_Validation.json' and 'val2017' do."""
    words = re.findall('[a-z]+', re.sub('train[-_ +]val(?![a-z])', 'trainval', path.lower()))
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def get_directory_split(path: str) -> str | None:
    """The split that the directories of `path` name. The file's own name, such as test_01.xml, does not count."""
    return parse_split_name(posixpath.dirname(path))


def are_disjoint_splits(first: str | None, second: str | None) -> bool:
    """Whether both are named splits that must share no image. 'trainval' contains 'train' and 'val'."""
    pair = {first, second}
    if len(pair) == 1 or not pair.isdisjoint({None, DEFAULT_SUBSET}):
        return False
    return 'trainval' not in pair or 'test' in pair


def get_stem(path: str) -> str:
    """The case-folded base name of `path`, without its suffix."""
    name = normalize_file_name(posixpath.basename(path))
    return name.rpartition('.')[0] or name


def is_image(name: str) -> bool:
    """Return whether `name` has an image suffix."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk_directory(root: str | Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each directory below `root` with its file names. Follows symlinks, except loops, and skips hidden names."""

    def visit_directory(directory: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        real_path = os.path.realpath(os.path.join(root, directory))
        if real_path in ancestors:
            return
        entries = [entry for entry in os.scandir(real_path) if not entry.name.startswith(('.', '__MACOSX'))]
        subdirectories = {entry.name for entry in entries if not is_image(entry.name) and entry.is_dir()}
        yield directory, sorted(entry.name for entry in entries if entry.name not in subdirectories)
        for name in sorted(subdirectories):
            yield from visit_directory(posixpath.join(directory, name), (*ancestors, real_path))

    return visit_directory('', ()) if os.path.isdir(root) else iter(())


class ImageMatch(NamedTuple):
    """The image that a declared name resolves to. The defaults describe a declared path that exists."""

    image: str  # relative to the tree's root
    name: str = ''  # as declared, if the image was searched for
    common_suffix_length: float = math.inf  # the number of directories that both paths end with
    is_foreign: bool = False  # the image is in another split's directory, which `name` does not mention

    @property
    def is_exact(self) -> bool:
        """Whether the declared path exists, so that no search was needed."""
        return self.common_suffix_length == math.inf

    def conflicts_with(self, other: 'ImageMatch', is_other_split: bool) -> bool:
        """Whether this search result is a file that belongs to `other`, the match of another declaration."""
        if self.is_exact or self.image != other.image:
            return False
        if self.is_foreign and is_other_split:
            return True
        return (
            normalize_file_name(self.name) != normalize_file_name(other.name)
            and self.common_suffix_length <= other.common_suffix_length
        )


class FileTree:
    """The files below `root`, except the output of `predict`. Paths are relative to it, with forward slashes."""

    def __init__(self, root: str | Path):
        self.root = os.path.abspath(root)

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        directories = dict(walk_directory(self.root))
        output_prefixes = tuple(f'{directory}/' for directory in find_predict_outputs(self.root, directories))
        dataset_files: list[str] = []
        predicted_files: list[str] = []
        for directory, names in directories.items():
            prefix = f'{directory}/' if directory else ''
            target = predicted_files if prefix.startswith(output_prefixes) else dataset_files
            target.extend(prefix + name for name in names)
        return dataset_files, predicted_files

    def list_files(self, *suffixes: str) -> list[str]:
        """The dataset's files whose lower-case names end with one of `suffixes`."""
        return [path for path in self._listing[0] if path.lower().endswith(suffixes)]

    def list_predicted_images(self) -> list[str]:
        """The drawn images and image copies that `predict` wrote below the root."""
        return [path for path in self._listing[1] if is_image(path)]

    def get_absolute_path(self, relative_path: str) -> str:
        """Return the normalized absolute path of `relative_path`."""
        return os.path.normpath(os.path.join(self.root, relative_path))

    def get_relative_path(self, path: str | Path) -> str:
        """Return `path` relative to the root."""
        return os.path.relpath(path, self.root).replace(os.sep, '/')

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        images_by_stem = defaultdict(list)
        for image in self.list_files(*IMAGE_SUFFIXES):
            images_by_stem[get_stem(image)].append(image)
        return images_by_stem

    @cached_property
    def _images_by_directory_and_stem(self) -> dict[tuple[str, str], list[str]]:
        images = defaultdict(list)
        for image in self.list_files(*IMAGE_SUFFIXES):
            images[posixpath.dirname(image), get_stem(image)].append(image)
        return images

    @cached_property
    def _splits_with_images(self) -> set[str | None]:
        return set(map(get_directory_split, self.list_files(*IMAGE_SUFFIXES)))

    @cached_property
    def image_directories(self) -> set[Path]:
        """The absolute path of every directory that has an image at any depth."""
        parents = {Path(self.root, path) for path in set(map(posixpath.dirname, self.list_files(*IMAGE_SUFFIXES)))}
        return parents.union(*(directory.parents for directory in parents))

    def has_image_stem(self, name: str) -> bool:
        """Whether some image has the base name of `name`, whatever the suffix."""
        return get_stem(name) in self._images_by_stem

    def search_image(self, name: str, source: str, split: str | None, any_suffix: bool = False) -> ImageMatch | None:
        """Find the image whose path ends most like `name`. Raises if two different files match equally well.

        Ties go to a directory of `split`, then to the one nearest to `source`, then to one that is named for images.

        Args:
            name: The declared path, with forward slashes.
            source: The relative path of the file that declares it.
            split: The split that `source` belongs to. If it has an image directory, other splits' are not searched.
            any_suffix: Whether to ignore the suffix of `name`.
        """
        *declared_directories, base_name = [
            normalize_file_name(component) for component in name.split('/') if component != '.'
        ] or ['']
        source_components = normalize_file_name(source).split('/')
        ranked_matches = []
        candidates = self._images_by_stem.get(get_stem(name), [])
        if name == source:  # a label file's own name: an image beside it outranks caseNNN/0001.png of every other case
            candidates = self._images_by_directory_and_stem.get((posixpath.dirname(name), get_stem(name)), candidates)
        for image in candidates:
            *directories, image_name = [normalize_file_name(component) for component in image.split('/')]
            if not any_suffix and image_name != base_name:
                continue
            image_split = get_directory_split(image)
            is_foreign = are_disjoint_splits(split, image_split) and image_split != get_directory_split(name)
            if is_foreign and split in self._splits_with_images:
                continue
            common_suffix_length = _count_common_prefix(directories[::-1], declared_directories[::-1])
            rank = (
                not is_foreign,
                common_suffix_length,
                image_split == split,
                _count_common_prefix(directories, source_components),
                not IMAGE_DIRECTORY_NAMES.isdisjoint(directories),
            )
            ranked_matches.append((rank, ImageMatch(image, name, common_suffix_length, is_foreign)))
        if not ranked_matches:
            return None
        best_rank = max(rank for rank, _ in ranked_matches)
        best, *ties = [match for rank, match in ranked_matches if rank == best_rank]
        for tie in ties:
            if not filecmp.cmp(self.get_absolute_path(best.image), self.get_absolute_path(tie.image), shallow=False):
                raise InputError(f"'{name}' could be '{best.image}' or '{tie.image}'. Name its directory with --images")
        return best


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    differences = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(differences, min(len(first), len(second)))
