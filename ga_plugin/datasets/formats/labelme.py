"""labelme's own format: a JSON file for each image, which may embed the image."""

import base64
import hashlib
import json
import math
import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ga_plugin.datasets.formats.file_tree import FileTree, ImageMatch, is_image
from ga_plugin.datasets.formats.image_lists import read_listed_subsets
from ga_plugin.datasets.formats.subsets import (
    SampleIndex,
    assign_subsets,
    build_label_samples,
    read_label_files,
    search_label_image,
)
from ga_plugin.datasets.records import (
    RECORD_ERRORS,
    Annotation,
    AnnotationFile,
    ImageRecord,
    compute_bounding_box,
    make_record_error,
    normalize_class_name,
    read_label_bytes,
)
from ga_plugin.errors import InputError
from ga_plugin.utils.files import get_cache_root, write_atomic

AREA_SHAPES = ('circle', 'mask', 'oriented_rectangle', 'polygon', 'rectangle', 'rotation')  # the others have no area


def build_labelme_index(labels: FileTree, images: FileTree) -> SampleIndex:
    """Pair each JSON file in `labels` with its image in `images`, and assign the subsets."""

    def match_image(label_path: str) -> ImageMatch | None:
        label_file = labels.get_absolute_path(label_path)
        content = _parse_json(label_file)
        if content is None:
            return None
        image_name = str(content.get('imagePath') or '').replace('\\', '/')
        declared_path = os.path.join(os.path.dirname(label_file), image_name)
        declared_match = ImageMatch(images.get_relative_path(declared_path)) if os.path.isfile(declared_path) else None
        if not content.get('imageData'):
            match = (
                declared_match
                or search_label_image(images, label_path, label_path)
                or search_label_image(images, label_path, image_name)
            )
            if match is None:
                raise InputError(f"{label_file}: there is no file '{image_name}' in its split, and no imageData.")
            return match
        # labelme shows imageData and ignores imagePath, which is outdated once a pair of files is renamed.
        suffix = posixpath.splitext(image_name)[1] if is_image(image_name) else '.png'
        own_name = posixpath.splitext(label_path)[0] + suffix
        if declared_match and posixpath.basename(image_name) == posixpath.basename(own_name):
            return declared_match
        for name in (label_path, image_name):
            match = search_label_image(images, label_path, name)
            if match and not _has_other_label_file(images.get_absolute_path(match.image), label_file):
                return match
        return declared_match or ImageMatch(own_name)

    samples = build_label_samples(labels, images, '.json', match_image)
    return assign_subsets(samples, read_listed_subsets(labels, images, samples))


def read_labelme(images: FileTree, label_files: Mapping[str, Sequence[str]]) -> AnnotationFile:
    """Read `label_files`, the JSON files of each image. An image that `images` lacks is extracted from imageData."""
    extracted_paths = {}

    def read_label_file(path: str, image: str, correction_counts: Counter[str]) -> ImageRecord | None:
        content = _parse_json(path)
        if content is None:
            return None
        try:
            if content.get('imageData') and not os.path.isfile(images.get_absolute_path(image)):
                extracted_paths[image] = _extract_image(_decode_image(content, path), posixpath.splitext(image)[1])
                correction_counts['images have no file, and are read from imageData'] += 1
            record = ImageRecord(image, image, content.get('imageWidth'), content.get('imageHeight'))
            for annotation in _parse_shapes(content['shapes'], path, correction_counts):
                record.add_annotation(annotation)
        except RECORD_ERRORS as error:
            raise make_record_error(path, error) from error
        return record

    return replace(read_label_files(label_files, read_label_file), extracted_paths=extracted_paths)


def _parse_json(path: str) -> dict[str, Any] | None:
    """None for JSON of another format."""
    try:
        content = json.loads(read_label_bytes(path))
    except (RecursionError, ValueError) as error:
        raise make_record_error(path, error) from error
    return content if isinstance(content, dict) and 'shapes' in content else None


def _decode_image(content: dict[str, Any], label_file: str) -> bytes:
    try:
        return base64.b64decode(content['imageData'])
    except (TypeError, ValueError) as error:
        raise InputError(f'{label_file}: imageData is not valid base64: {error}.') from error


def _has_other_label_file(image_path: str, label_file: str) -> bool:
    """Whether the image is in another directory than `label_file`, and has a label file beside it there."""
    is_same_directory = os.path.dirname(image_path) == os.path.dirname(label_file)
    return not is_same_directory and os.path.isfile(os.path.splitext(image_path)[0] + '.json')


def _extract_image(content: bytes, suffix: str) -> str:
    path = get_cache_root().absolute() / 'embedded' / f'{hashlib.sha256(content).hexdigest()}{suffix}'
    if not path.is_file() or path.read_bytes() != content:
        write_atomic(path, content, durable=False)
    return str(path)


def _parse_shapes(shapes: list[dict[str, Any]], path: str, correction_counts: Counter[str]) -> list[Annotation]:
    """Shapes with one label and one `group_id` form one object."""
    objects: dict[tuple[str, Any], list[tuple[list[float], bool]]] = {}
    for index, shape in enumerate(shapes):
        shape_type = shape.get('shape_type') or 'polygon'
        points = [float(value) for point in shape['points'] for value in point]
        if shape_type not in AREA_SHAPES or not points:
            correction_counts['shapes are points or lines, and are skipped'] += 1
            continue
        if shape_type == 'circle':
            radius = math.dist(points[:2], points[2:4])
            points = [points[0] - radius, points[1] - radius, points[0] + radius, points[1] + radius]
        group = f'shape {index}' if shape.get('group_id') is None else shape['group_id']
        objects.setdefault((normalize_class_name(shape['label']), group), []).append((points, shape_type == 'polygon'))
    return [
        Annotation(
            compute_bounding_box([value for points, _ in object_shapes for value in points]),
            name,
            path,
            [points for points, is_polygon in object_shapes if is_polygon],
        )
        for (name, _), object_shapes in objects.items()
    ]
