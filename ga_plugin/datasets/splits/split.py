"""The location of one split of a dataset, and its conversion to and from `ga_plugin.CocoDataset` arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

OPTIONAL_FIELDS = ('subset', 'holdout', 'excluded_files')


@dataclass(frozen=True)
class Split:
    """The annotations and the images of one split."""

    annotations: Path  # a file, or the directory of the label files
    images: Path  # a directory that contains the images, at any depth
    format: str = 'coco'
    subset: str | None = None  # the split to read, if `annotations` holds several splits
    holdout: dict[str, Any] | None = None  # the options of an automatic split; see holdout.py
    excluded_files: str | None = None  # the file names of the images to leave out, joined by newlines

    @property
    def unfiltered(self) -> 'Split':
        """All images of the annotations, without `holdout` and `excluded_files`."""
        return replace(self, holdout=None, excluded_files=None)

    @classmethod
    def from_dataset_options(cls, options: Mapping[str, Any]) -> 'Split':
        """Return the split that the dataset config `options` reads."""
        root = Path(options.get('data_root') or '')
        annotations = root / options['ann_file']
        images = root / options.get('data_prefix', {}).get('img', '')
        return cls(annotations, images, options.get('format', 'coco'), *map(options.get, OPTIONAL_FIELDS))

    def to_dataset_options(self) -> dict[str, Any]:
        """Return the arguments of `ga_plugin.CocoDataset` that select this split, without default values."""
        optional = {name: getattr(self, name) for name in OPTIONAL_FIELDS}
        optional['format'] = self.format != 'coco' and self.format
        paths = {'ann_file': str(self.annotations.absolute()), 'data_prefix': {'img': str(self.images.absolute())}}
        return paths | {name: value for name, value in optional.items() if value}

    def __str__(self) -> str:
        subset = self.holdout['part'] if self.holdout else self.subset
        return f'{self.annotations} ({subset})' if subset else str(self.annotations)


Splits = dict[str | None, list[Split]]  # the candidates for each split name; None for unsplit data


def join_dataset_options(splits: Sequence[Split]) -> dict[str, Any]:
    """Return the arguments of one `ga_plugin.CocoDataset` that reads all of `splits`."""
    first_options, *more_options = (split.to_dataset_options() for split in splits)
    return first_options | ({'more_splits': more_options} if more_options else {})


def list_split_options(dataset_options: Any) -> list[Any]:
    """Return the dict that selects each split of the dataset config `dataset_options`. The first is that config."""
    return [dataset_options, *(dataset_options.get('more_splits') or ())]
