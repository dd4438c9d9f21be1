"""Resolve the class names that apply to a YOLO label file."""

import os
from pathlib import Path
from typing import Any

from ga_plugin.datasets.formats.file_tree import FileTree
from ga_plugin.datasets.formats.image_lists import resolve_declared_path
from ga_plugin.datasets.formats.yolo_layout import (
    CLASS_LIST_SUFFIXES,
    MAX_YAML_BYTES,
    is_class_list,
    is_darknet_data,
    read_settings,
    search_path_suffix,
)
from ga_plugin.datasets.records import normalize_class_name, read_label_lines
from ga_plugin.errors import InputError

ClassNames = dict[int, str]  # by class index


class ClassResolver:
    """The names in a data.yaml or .data file apply to every label file. Without one, the nearest class list does.

    Args:
        path: The absolute path of the data.yaml, .data file or class list that describes the dataset.
        settings: Its content.
        tree: The dataset's files.
    """

    def __init__(self, path: Path, settings: dict[str, Any], tree: FileTree):
        self._path = Path(os.path.abspath(path))
        self._tree = tree
        self._declared_names = _read_declared_names(path, settings)
        self._names_by_directories: dict[tuple[str, str], ClassNames] = {}

    def get_names(self, label_file: str, image_path: str) -> ClassNames:
        """Return the names of the class indices in `label_file`, whose image is `image_path`."""
        directories = os.path.dirname(label_file), os.path.dirname(image_path)
        if directories not in self._names_by_directories:
            self._names_by_directories[directories] = self._resolve_names(*map(Path, directories))
        return self._names_by_directories[directories]

    def get_category_ids(self) -> dict[str, int | str]:
        """Return an id for each class: its index in the first list that has it, unless another class has that id."""
        name_lists = [self._declared_names, *self._names_by_directories.values()]
        if is_class_list(self._path):
            name_lists += map(read_class_list, self._list_class_files())
        category_ids: dict[str, int | str] = {name: index for index, name in sorted(self._declared_names.items())}
        next_id = max(self._declared_names) + 1
        for names in name_lists:
            for name in names.values():
                if name not in category_ids:
                    category_ids[name] = next_id
                    next_id += 1
        return category_ids

    def _list_class_files(self) -> list[Path]:
        return [Path(self._tree.get_absolute_path(path)) for path in self._tree.list_files(*CLASS_LIST_SUFFIXES)]

    def _resolve_names(self, label_directory: Path, image_directory: Path) -> ClassNames:
        directories = [label_directory, image_directory, *label_directory.parents]
        if not is_class_list(self._path):
            for directory in directories:
                if not self._path.is_relative_to(directory):
                    self._check_class_order(directory)
            return self._declared_names
        for directory in directories:
            if directory == self._path.parent:
                return self._declared_names
            if not self._path.is_relative_to(directory) and (class_file := find_class_file(directory)):
                return read_class_list(class_file)
        for class_file in self._list_class_files():
            if read_class_list(class_file) != self._declared_names:
                raise InputError(
                    f"'{label_directory}' has no class list, and '{self._path}' and '{class_file}' differ. "
                    'Copy the one that applies into it.'
                )
        return self._declared_names

    def _check_class_order(self, directory: Path) -> None:
        """Reject labels whose own classes.txt or data.yaml, in `directory`, gives a declared class another index."""
        declared_names = set(self._declared_names.values())
        for path in filter(Path.is_file, (directory / 'classes.txt', directory / 'data.yaml')):
            names = read_class_list(path) if is_class_list(path) else _read_declared_names(path, read_settings(path))
            for index, name in names.items():
                if name in declared_names and self._declared_names.get(index) != name:
                    raise InputError(
                        f"'{path}' gives class {index} the name '{name}', but '{self._path}' gives it "
                        f'{self._declared_names.get(index)!r}. Expected the same order; remove an outdated file.'
                    )


def find_class_file(directory: Path) -> Path | None:
    """Return the class list in `directory`. A classes.txt takes precedence; any others must agree."""
    if (directory / 'classes.txt').is_file():
        return directory / 'classes.txt'
    names = sorted(name for name in os.listdir(directory) if is_class_list(name) and not name.startswith('.'))
    class_files = [directory / name for name in names]
    for other_file in class_files[1:]:
        if read_class_list(other_file) != read_class_list(class_files[0]):
            raise InputError(f"The class lists '{class_files[0]}' and '{other_file}' differ. Name one with --data.")
    return class_files[0] if class_files else None


def read_class_list(path: Path) -> ClassNames:
    """Read a file with one class name per line."""
    return dict(enumerate(map(normalize_class_name, filter(str.strip, read_label_lines(path)))))


def _read_declared_names(path: Path, settings: dict[str, Any]) -> ClassNames:
    names = settings.get('names')
    count_key = 'classes' if is_darknet_data(path) else 'nc'
    class_count = str(settings.get(count_key))
    if is_class_list(path):
        names = list(read_class_list(path).values())
    elif is_darknet_data(path) and names:
        names = list(read_class_list(_resolve_names_file(path, names)).values())
    elif names is None and class_count.isdecimal() and int(class_count) <= MAX_YAML_BYTES:
        names = [f'class_{index}' for index in range(int(class_count))]
    if isinstance(names, list):
        names = dict(enumerate(names))
    pairs = list(names.items()) if isinstance(names, dict) else []
    if not pairs or not all(str(index).isdecimal() and isinstance(name, str) for index, name in pairs):
        raise InputError(f"{path} must give the classes under 'names', as a list or as a mapping from class indices.")
    if class_count.isdecimal() and int(class_count) != len(pairs):
        raise InputError(f'{path} has {count_key}: {class_count}, but {len(pairs)} names.')
    return {int(index): normalize_class_name(name) for index, name in pairs}


def _resolve_names_file(path: Path, declared_name: str) -> Path:
    name = declared_name.replace('\\', '/')
    directory = os.path.abspath(path.parent)
    names_file = resolve_declared_path(name, [directory]) or search_path_suffix(name, directory)
    if names_file is None or not os.path.isfile(names_file):
        raise InputError(f"{path} declares names: '{declared_name}', which does not exist.")
    return Path(names_file)
