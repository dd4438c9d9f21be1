"""Dataset issues that do not stop training, but degrade the model or bias its metrics."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ga_plugin.datasets.masks import parse_segmentation
from ga_plugin.datasets.records import AnnotationFile

MIN_BOX_COUNT = 10  # with fewer, one box moves a class's recall by more than a tenth
MAX_LISTED_CLASSES = 5

DataInfo = dict[str, Any]  # of one image, from a dataset


def find_dataset_issues(train: Sequence[DataInfo], val: Sequence[DataInfo], classes: Sequence[str]) -> list[str]:
    """Return log messages on the duplicate boxes and the rare `classes` of the `train` and `val` images."""
    messages = []
    for split_name, images in (('training', train), ('validation', val)):
        duplicate_counts = [(info['img_path'], _count_duplicate_boxes(info)) for info in images]
        if total := sum(count for _, count in duplicate_counts):
            path = next(path for path, count in duplicate_counts if count)
            messages.append(
                f"{total:,} {split_name} boxes are duplicates with the same class, such as one in '{path}'."
            )
        counts = Counter(box['bbox_label'] for info in images for box in info['instances'] if not box['ignore_flag'])
        rare = [f'{name} ({counts[label]})' for label, name in enumerate(classes) if counts[label] < MIN_BOX_COUNT]
        if images and rare:
            listed = ', '.join(rare[:MAX_LISTED_CLASSES])
            if len(rare) > MAX_LISTED_CLASSES:
                listed += f' and {len(rare) - MAX_LISTED_CLASSES:,} more'
            messages.append(f'These classes have too few {split_name} boxes (fewer than {MIN_BOX_COUNT}): {listed}.')
    return messages


def count_outlines(content: AnnotationFile) -> int:
    """Return the number of objects in `content` whose segmentation says more than their box."""
    return sum(
        not annotation.is_ignored and _is_outline(annotation.segmentation)
        for image in content.images
        for annotation in image.annotations
    )


def _is_outline(segmentation: Any) -> bool:
    """Some tools write each box also as a polygon of its corners, which has two distinct x and two distinct y."""
    match parse_segmentation(segmentation):
        case [polygon]:
            return len(set(polygon[0::2])) > 2 or len(set(polygon[1::2])) > 2
        case mask:
            return bool(mask)


def _count_duplicate_boxes(info: DataInfo) -> int:
    return len(info['instances']) - len({(box['bbox_label'], *box['bbox']) for box in info['instances']})
