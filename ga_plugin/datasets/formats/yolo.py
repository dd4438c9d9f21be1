"""YOLO label files: a row of a class index and a box or polygon for each object."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ga_plugin.datasets.formats.file_tree import FileTree
from ga_plugin.datasets.formats.yolo_classes import ClassNames, ClassResolver
from ga_plugin.datasets.formats.yolo_layout import read_settings
from ga_plugin.datasets.records import (
    RECORD_ERRORS,
    Annotation,
    AnnotationFile,
    ImageRecord,
    compute_bounding_box,
    make_record_error,
    read_label_lines,
    validate_box,
)
from ga_plugin.errors import InputError

MAX_NORMALIZED_VALUE = 1.5  # a box at the image's edge can exceed 1 slightly
KEYPOINT_VISIBILITIES = {0, 1, 2}


def read_yolo(path: Path, images: FileTree, label_files: Mapping[str, Sequence[str]]) -> AnnotationFile:
    """Read `label_files`, by image. `path` is the dataset's data.yaml, .data file or class list."""
    settings = read_settings(path)
    classes = ClassResolver(path, settings, images)
    if label_files and not any(label_files.values()):
        first_image = images.get_absolute_path(next(iter(label_files)))
        raise InputError(f"{path}: no image has a label file. That of '{first_image}' belongs beside it or in labels/.")
    records = []
    correction_counts = Counter[str]()
    for image, paths in label_files.items():
        record = ImageRecord(image, image)
        records.append(record)
        if not paths:
            correction_counts['images have no label file, and count as background'] += 1
        for label_file in paths:
            names = classes.get_names(label_file, images.get_absolute_path(image))
            _read_labels(label_file, record, names, 'kpt_shape' in settings, correction_counts)
    return AnnotationFile(records, classes.get_category_ids(), correction_counts, is_normalized=True)


def _read_labels(
    path: str, record: ImageRecord, names: ClassNames, has_keypoints: bool, correction_counts: Counter[str]
) -> None:
    """A row is a class index and then a polygon, or a box by center and size with an optional score or track id."""
    for line_number, line in enumerate(read_label_lines(path), start=1):
        tokens = line.split()
        if not tokens or tokens[0].startswith('#'):
            continue
        location = f'{path}, line {line_number}'
        try:
            label, *values = map(float, tokens)
            if label not in names:
                raise ValueError(f'the class {tokens[0]} has no name; there are {len(names)}, counted from 0')
            if len(values) in (4, 5) or (has_keypoints and len(values) > 4):
                values = values[:4]
                x, y, width, height = values
                box = validate_box(x - width / 2, y - height / 2, width, height, correction_counts)
                polygon = None
            elif _is_keypoint_row(values):
                raise ValueError('the row looks like a box with keypoints, but no data.yaml declares kpt_shape')
            elif len(values) >= 6 and len(values) % 2 == 0:
                box = compute_bounding_box(values)
                polygon = [values]
            else:
                raise ValueError(f'{len(tokens)} numbers are neither a box nor a polygon')
            if max(values) > MAX_NORMALIZED_VALUE:
                raise ValueError(f'{max(values):g} looks like pixels, and must be a fraction of the image')
            record.add_annotation(Annotation(box, names[int(label)], location, polygon))
        except RECORD_ERRORS as error:
            raise make_record_error(location, error) from error


def _is_keypoint_row(values: Sequence[float]) -> bool:
    """Whether `values` are a box and (x, y, visibility) triples, and cannot be a polygon."""
    if len(values) < 7 or (len(values) - 4) % 3 or not KEYPOINT_VISIBILITIES.issuperset(values[6::3]):
        return False
    return len(values) % 2 == 1 or max(values) > MAX_NORMALIZED_VALUE
