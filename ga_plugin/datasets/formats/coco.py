"""Read COCO JSON, including the variants of annotation tools and LVIS."""

import json
import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ga_plugin.datasets.masks import compute_mask_box
from ga_plugin.datasets.records import (
    DEFAULT_CLASS_NAME,
    RECORD_ERRORS,
    Annotation,
    AnnotationFile,
    Box,
    ImageRecord,
    compute_rotated_bounds,
    make_record_error,
    normalize_class_name,
    validate_box,
)
from ga_plugin.errors import InputError


def read_json(path: Path) -> Any:
    """Return the content of the JSON file at `path`. Raise `InputError` if it is invalid."""
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text, or is truncated: {error}') from error
    except (RecursionError, ValueError) as error:
        raise InputError(f'{path} is not valid JSON, and may be truncated: {error}') from error


def read_coco(path: Path) -> AnnotationFile:
    """Parse the file at `path`. Classes are identified by name, so ids may have any type and differ between files."""
    content = read_json(path)
    categories: dict[str, tuple[str, int | str]] = {}
    images: dict[str, ImageRecord] = {}
    used_ids: dict[str, int | str] = {}
    correction_counts: Counter[str] = Counter()

    def read_section(
        section: str, read_record: Callable[[dict[str, Any], int], None], default: list[Any] | None = None
    ) -> None:
        records = content.get(section, default) if isinstance(content, dict) else None
        if not isinstance(records, list):
            raise InputError(f"{path} is not a COCO annotation file: it has no '{section}' list.")
        for index, record in enumerate(records):
            try:
                read_record(record, index)
            except RECORD_ERRORS as error:
                raise make_record_error(f'{path}: {section}[{index}]', error) from error

    def read_category(record: dict[str, Any], _: int) -> None:
        entry = normalize_class_name(record['name']), record['id']
        if categories.setdefault(_normalize_id(record['id']), entry) != entry:
            raise ValueError(f'another category has the id {record["id"]!r}')

    def read_image(record: dict[str, Any], _: int) -> None:
        if _normalize_id(record['id']) in images:
            raise ValueError(f'another image has the id {record["id"]!r}')
        # LVIS has only a URL, which ends with the relative path of the file.
        name = record['coco_url'] if 'file_name' not in record and 'coco_url' in record else record['file_name']
        if not isinstance(name, str):
            raise ValueError(f'file_name must be a string, not {name!r}')
        width, height = (float(record.get(side) or 0) or None for side in ('width', 'height'))
        images[_normalize_id(record['id'])] = ImageRecord(record['id'], name.replace('\\', '/'), width, height)

    def infer_category(identifier: Any) -> tuple[str, int | str]:
        if not categories:
            entry = DEFAULT_CLASS_NAME, 1 if identifier is None else identifier
            if _normalize_id(used_ids.get(DEFAULT_CLASS_NAME, entry[1])) != _normalize_id(entry[1]):
                raise ValueError('the boxes have several category ids, but no categories give their names')
            return entry
        if identifier is None and len({name for name, _ in categories.values()}) == 1:
            return next(reversed(categories.values()))
        raise ValueError(f'no category has the id {identifier!r}')

    def read_annotation(record: dict[str, Any], index: int) -> None:
        image = images.get(_normalize_id(record['image_id']))
        category_id = record.get('category_id')
        if image is None:
            raise ValueError(f'no image has the id {record["image_id"]!r}')
        box = _parse_box(record, correction_counts)
        if box is None:
            correction_counts['records are empty shapes, and are skipped'] += 1
            return
        name, category_id = categories.get(_normalize_id(category_id)) or infer_category(category_id)
        used_ids[name] = category_id
        area = float(record.get('area') or 0)
        is_crowd = _is_true(record.get('iscrowd'))
        is_ignored = is_crowd or _is_true(record.get('ignore'))
        image.add_annotation(
            Annotation(box, name, index, record.get('segmentation'), is_crowd, is_ignored, area if area > 0 else None)
        )

    read_section('images', read_image)
    read_section('categories', read_category, default=[])
    read_section('annotations', read_annotation)
    # If two categories have one name, such as a class and its unused parent, the id that has boxes is used.
    ids = {**dict(categories.values()), **used_ids}
    sorted_ids = sorted(ids.items(), key=lambda item: (len(_normalize_id(item[1])), _normalize_id(item[1])))
    return AnnotationFile(list(images.values()), dict(sorted_ids), correction_counts)


def _normalize_id(identifier: Any) -> str:
    """7, 7.0 and '7' are the same id."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def _is_true(flag: Any) -> bool:
    return bool(flag) and str(flag).lower() in ('1', '1.0', 'true')


def _parse_box(record: dict[str, Any], correction_counts: Counter[str]) -> Box | None:
    """Return None for a shape without points, which tools write with an empty segmentation and an infinite box."""
    values = record.get('bbox')
    if values in (None, []) or values == [None] * 4 or (isinstance(values, list) and values[0] == math.inf):
        if 'segmentation' not in record:
            raise ValueError(f'bbox must be [x, y, width, height], not {values!r}')
        if box := compute_mask_box(record['segmentation']):
            correction_counts['records have no box, and get the bounding box of their mask'] += 1
        return box
    if not isinstance(values, list) or len(values) != 4 or None in values:
        raise ValueError(f'bbox must be [x, y, width, height], not {values!r}')
    x, y, width, height = map(float, values)
    box = validate_box(x, y, width, height, correction_counts)
    attributes = record.get('attributes')  # as CVAT and Datumaro write them
    degrees = float(attributes.get('rotation') or 0) if isinstance(attributes, dict) else 0
    return compute_rotated_bounds(box, degrees, correction_counts) if degrees else box
