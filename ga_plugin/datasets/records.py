"""The format-independent annotation records, and the parsing functions that all formats use."""

import gc
import math
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ga_plugin.errors import InputError

MAX_BOXES = 100_000  # in an image; crowd-counting sets reach 20,000
MAX_LABEL_BYTES = 100_000_000  # of a YAML file or of one image's labels, which leaves 1,000 bytes for each box
DEFAULT_CLASS_NAME = 'object'  # the class name in a file without categories

Box = tuple[float, float, float, float]  # x, y, w, h


class Annotation(NamedTuple):
    """One object. `bbox` is xywh, `name` is its class, and `segmentation` is polygons or RLE as in COCO."""

    bbox: Box
    name: str
    source: str | int  # a file and line, or an index into COCO's annotations
    segmentation: Any = None
    is_crowd: bool = False
    is_ignored: bool = False  # a crowd, or marked to be ignored
    area: float | None = None

    @property
    def location(self) -> str:
        """The position of this annotation in its file, for error messages."""
        return f'annotations[{self.source}]' if isinstance(self.source, int) else self.source


@dataclass
class ImageRecord:
    """One image and its annotations."""

    id: int | str  # as in the annotation file
    file_name: str
    width: float | None = None  # if declared
    height: float | None = None
    annotations: list[Annotation] = field(default_factory=list)

    def add_annotation(self, annotation: Annotation) -> None:
        """Append `annotation`. Raise `ValueError` if the image already has `MAX_BOXES`."""
        if len(self.annotations) == MAX_BOXES:
            raise ValueError(f'image {self.id!r} exceeds the limit of {MAX_BOXES:,} boxes')
        self.annotations.append(annotation)


@dataclass(frozen=True)
class AnnotationFile:
    """The parsed content of one split."""

    images: list[ImageRecord]
    declared_ids: dict[str, int | str] | None  # by class name, in the order of the ids; None if the format lists none
    correction_counts: Counter[str]  # by a description that follows the count in the log
    is_normalized: bool = False  # coordinates are fractions of the image size
    extracted_paths: dict[str, str] = field(default_factory=dict)  # cache files of embedded images, by file_name

    @cached_property
    def used_class_names(self) -> set[str]:
        """The classes that have at least one box."""
        return {annotation.name for image in self.images for annotation in image.annotations}

    @property
    def category_ids(self) -> dict[str, int | str]:
        """The id of each class, by name. In a format without ids, the name is the id."""
        return (
            {name: name for name in sorted(self.used_class_names)} if self.declared_ids is None else self.declared_ids
        )


def normalize_class_name(text: Any) -> str:
    """Return `text` as a stripped class name in Unicode form NFC."""
    return unicodedata.normalize('NFC', str(text)).strip()


def validate_box(x: float, y: float, width: float, height: float, correction_counts: Counter[str]) -> Box:
    """Return a finite xywh box with non-negative sizes. A correction is counted in `correction_counts`."""
    if not math.isfinite(x + y + width + height):
        raise ValueError(f'the box {[x, y, width, height]} is not finite')
    if width < 0 or height < 0:
        correction_counts['boxes have a negative width or height, and their corners are swapped'] += 1
        return min(x, x + width), min(y, y + height), abs(width), abs(height)
    return x, y, width, height


def compute_bounding_box(coordinates: Sequence[float]) -> Box:
    """Return the xywh bounding box of `coordinates`, [x, y, x, y, ...]."""
    xs, ys = coordinates[0::2], coordinates[1::2]
    if not math.isfinite(sum(coordinates)):
        raise ValueError('a point is not finite')
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def compute_rotated_bounds(box: Box, degrees: float, correction_counts: Counter[str]) -> Box:
    """Return the axis-aligned bounds of `box` rotated by `degrees` about its center."""
    x, y, width, height = box
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    bounds_width = round(width * cos + height * sin, 6)
    bounds_height = round(width * sin + height * cos, 6)
    correction_counts['boxes are rotated, and are replaced by their axis-aligned bounding box'] += 1
    return x + (width - bounds_width) / 2, y + (height - bounds_height) / 2, bounds_width, bounds_height


def read_label_bytes(path: str | Path) -> bytes:
    """Return the content of the file at `path`. Raise `InputError` if it exceeds `MAX_LABEL_BYTES`."""
    with open(path, 'rb') as file:
        if file.seek(0, os.SEEK_END) > MAX_LABEL_BYTES:
            raise InputError(f'{path} exceeds the limit of {MAX_LABEL_BYTES:,} bytes.')
        file.seek(0)
        return file.read()


def read_label_lines(path: str | Path) -> Iterable[str]:
    """Return the lines of the UTF-8 file at `path`."""
    try:
        return read_label_bytes(path).decode('utf-8-sig').splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it in that encoding.') from error


def make_record_error(location: str, error: Exception) -> InputError:
    """Return an `InputError` for `error`, which was raised by the record at `location`."""
    return InputError(f'{location} has no {error}.' if isinstance(error, KeyError) else f'{location}: {error}.')


# What the parsing of a malformed record raises.
RECORD_ERRORS = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector, which would double the time to parse millions of acyclic objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
