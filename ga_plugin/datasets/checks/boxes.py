"""Detect boxes in the wrong coordinate convention, which would otherwise train without an error."""

import numpy as np

from ga_plugin.datasets.records import AnnotationFile
from ga_plugin.errors import InputError

# Nearly all xyxy boxes are inside their image when read as xyxy, and many exceed it when read as xywh.
MIN_VALID_XYXY_FRACTION = 0.95
MIN_OVERFLOW_FRACTION = 0.25
# Normalized coordinates can slightly exceed 1 at the image border, and VOC's sizes include one extra pixel.
MAX_NORMALIZED_VALUE = 2.5


def check_boxes(content: AnnotationFile, image_sizes: list[tuple[int, int]], source: str) -> int:
    """Raise if the boxes are not xywh in pixels. Return the number of boxes with no area inside their image.

    Args:
        content: The parsed annotations.
        image_sizes: The (width, height) of each image file.
        source: The name of the annotations in error messages.
    """
    annotations = [annotation for image in content.images for annotation in image.annotations]
    if not annotations:
        return 0
    boxes = np.array([annotation.bbox for annotation in annotations])
    limits = np.repeat(image_sizes, [len(image.annotations) for image in content.images], axis=0)
    if content.is_normalized:
        boxes = boxes * np.tile(limits, 2)
    top_left = boxes[:, :2]
    bottom_right = top_left + boxes[:, 2:]
    is_valid_xyxy = ((top_left <= boxes[:, 2:]) & (boxes[:, 2:] <= limits + 1)).all(axis=1)
    is_overflowing = (bottom_right > limits + 1).any(axis=1)

    def build_error(index: int, cause: str) -> InputError:
        return InputError(f'{source}: {cause}, as in {annotations[index].location}: {list(annotations[index].bbox)}.')

    if 0 < boxes.max() <= MAX_NORMALIZED_VALUE:
        raise build_error(0, 'the boxes look like fractions of the image, and must be in pixels')
    if is_valid_xyxy.mean() >= MIN_VALID_XYXY_FRACTION and is_overflowing.mean() >= MIN_OVERFLOW_FRACTION:
        index = int(is_overflowing.argmax())
        raise build_error(index, 'the boxes look like [x1, y1, x2, y2], not [x, y, width, height]')
    is_empty = (np.minimum(bottom_right, limits) <= top_left.clip(min=0)).any(axis=1)
    if is_empty.all():
        raise build_error(0, 'no box has any area on its image')
    return int(is_empty.sum())
