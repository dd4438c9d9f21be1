"""`predict --save-as`: the images and their detections as a dataset, in the layouts that CVAT imports."""

import json
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray

from ga_plugin.apis.detections import Detection, Detections
from ga_plugin.datasets.formats.file_tree import normalize_file_name
from ga_plugin.datasets.formats.voc import CORNERS
from ga_plugin.utils.files import write_atomic

# Both CVAT and Ultralytics load these. Any other image is converted to PNG.
COPIED_SUFFIXES = ('.bmp', '.jpeg', '.jpg', '.png', '.tif', '.tiff', '.webp')
# In a list of image names, outer whitespace is stripped and '#' starts a comment. A leading '.' hides a file.
UNLISTABLE_CHARACTERS = re.compile(r'\A[\s#.]|\s\Z|[\r\n\\]')


class LabelWriter(ABC):
    """Writes a dataset with the classes `class_names` to `directory`. Each image gets a unique stem."""

    image_directory: str  # relative to `directory`

    def __init__(self, directory: Path, class_names: Sequence[str]):
        self.directory = directory
        self.class_names = class_names
        self._stems: list[str] = []
        self._stem_counts: dict[str, int] = {}

    def add_image(
        self, source: Path, frame_index: int | None, pixels: NDArray[np.uint8], detections: Detections
    ) -> None:
        """Add the image `source`, or its frame `frame_index`. `pixels` is that image as [H, W, 3] in BGR order."""
        is_frame = frame_index is not None
        stem = self._reserve_stem(f'{source.stem}_{frame_index:06}' if is_frame else source.stem)
        image_directory = self.directory / self.image_directory
        if not is_frame and source.suffix.lower() in COPIED_SUFFIXES:
            image_path = image_directory / f'{stem}{source.suffix}'
            image_directory.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, image_path)
        else:
            suffix = '.jpg' if is_frame else '.png'
            image_path = image_directory / f'{stem}{suffix}'
            write_atomic(image_path, cv2.imencode(suffix, pixels)[1].tobytes(), durable=False)
        self._write_labels(image_path, detections)
        self._stems.append(stem)

    def _reserve_stem(self, preferred_stem: str) -> str:
        preferred_stem = UNLISTABLE_CHARACTERS.sub('_', preferred_stem)
        stem = preferred_stem
        while normalize_file_name(stem) in self._stem_counts:
            self._stem_counts[normalize_file_name(preferred_stem)] += 1
            stem = f'{preferred_stem}-{self._stem_counts[normalize_file_name(preferred_stem)]}'
        self._stem_counts[normalize_file_name(stem)] = 1
        return stem

    @abstractmethod
    def _write_labels(self, image_path: Path, detections: Detections) -> None:
        """Write or collect the labels of one image."""

    @abstractmethod
    def write_metadata(self) -> None:
        """Write the files that describe the whole dataset, after the last image."""


class CocoWriter(LabelWriter):
    """CVAT's 'COCO 1.0'."""

    image_directory = 'images'

    def __init__(self, directory: Path, class_names: Sequence[str]):
        super().__init__(directory, class_names)
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []

    def _write_labels(self, image_path: Path, detections: Detections) -> None:
        height, width = detections.origin.shape
        image_id = len(self._images) + 1
        self._images.append({'id': image_id, 'file_name': image_path.name, 'width': width, 'height': height})
        for detection in detections:
            fields = detection.to_coco_fields((height, width))
            box_area = round(fields['bbox'][2] * fields['bbox'][3], 2)
            area = int(detection.mask.pixels.sum()) if detection.mask else box_area
            ids = {'id': len(self._annotations) + 1, 'image_id': image_id, 'category_id': detection.label + 1}
            self._annotations.append({**ids, **fields, 'area': area, 'iscrowd': 0})

    def write_metadata(self) -> None:
        categories = [{'id': label + 1, 'name': name} for label, name in enumerate(self.class_names)]
        content = {
            'info': {},  # some versions of Datumaro, which CVAT imports with, require all five sections
            'licenses': [],
            'images': self._images,
            'annotations': self._annotations,
            'categories': categories,
        }
        write_atomic(self.directory / 'annotations/instances_default.json', json.dumps(content))


class YoloWriter(LabelWriter):
    """CVAT's 'Ultralytics YOLO Detection 1.0', or 'Ultralytics YOLO Segmentation 1.0' for a model with masks."""

    image_directory = 'images/train'

    def _write_labels(self, image_path: Path, detections: Detections) -> None:
        height, width = detections.origin.shape
        lines = []
        for detection in detections:
            points = _compute_yolo_points(detection) / (width, height)
            coordinates = ' '.join(f'{value:.6f}' for value in points.ravel())
            lines.append(f'{detection.label} {coordinates}\n')
        write_atomic(self.directory / 'labels/train' / f'{image_path.stem}.txt', ''.join(lines), durable=False)

    def write_metadata(self) -> None:
        # Ultralytics requires `val`, while CVAT would import each image and label once more for that key.
        self._write_yaml('data.yaml', {'train': self.image_directory})
        self._write_yaml('ultralytics/data.yaml', dict.fromkeys(('train', 'val'), f'../{self.image_directory}'))
        write_atomic(self.directory / 'classes.txt', ''.join(f'{name}\n' for name in self.class_names))

    def _write_yaml(self, relative_path: str, subsets: dict[str, str]) -> None:
        content = {**subsets, 'names': dict(enumerate(self.class_names))}
        write_atomic(self.directory / relative_path, yaml.safe_dump(content, allow_unicode=True, sort_keys=False))


class VocWriter(LabelWriter):
    """CVAT's 'PASCAL VOC 1.1'. A box is given by its first and last pixels, counted from 1."""

    image_directory = 'JPEGImages'

    def _write_labels(self, image_path: Path, detections: Detections) -> None:
        height, width = detections.origin.shape
        size = [('width', width), ('height', height), ('depth', 3)]
        fields: list[Any] = [('filename', image_path.name), ('size', size)]
        for detection in detections:
            x1, y1, x2, y2 = map(round, detection.box)
            left = min(x1 + 1, width)
            top = min(y1 + 1, height)
            corners = list(zip(CORNERS, (left, top, max(left, x2), max(top, y2)), strict=True))
            fields.append(('object', [('name', detection.name), ('difficult', 0), ('bndbox', corners)]))
        root = _build_element('annotation', fields)
        ElementTree.indent(root)
        content = ElementTree.tostring(root, 'utf-8')
        write_atomic(self.directory / 'Annotations' / f'{image_path.stem}.xml', content, durable=False)

    def write_metadata(self) -> None:
        write_atomic(self.directory / 'ImageSets/Main/default.txt', ''.join(f'{stem}\n' for stem in self._stems))
        # A line of labelmap.txt is 'name:color:parts:actions' or a comment. CVAT reads other names from a JSON file.
        if any(':' in name or name.startswith('#') for name in self.class_names):
            write_atomic(self.directory / 'dataset_meta.json', json.dumps({'labels': list(self.class_names)}))
        else:
            write_atomic(self.directory / 'labelmap.txt', ''.join(f'{name}:::\n' for name in self.class_names))


WRITERS: dict[str, type[LabelWriter]] = {'coco': CocoWriter, 'yolo': YoloWriter, 'voc': VocWriter}


def _compute_yolo_points(detection: Detection) -> NDArray[Any]:
    """Return [N, 2] in pixels: a box's center and size, or a mask's largest contour, or an empty mask's box corners."""
    x1, y1, x2, y2 = detection.box
    mask = detection.mask
    if not mask:
        return np.array([[(x1 + x2) / 2, (y1 + y2) / 2], [x2 - x1, y2 - y1]])
    padded_mask = np.pad(mask.pixels, 1).astype(np.uint8)
    contours, _ = cv2.findContours(padded_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    contour = max(contours, key=cv2.contourArea, default=np.empty((0, 1, 2)))
    if len(contour) >= 3:
        return contour[:, 0] + np.array([mask.x, mask.y]) - 0.5  # through the pixel centers
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])


def _build_element(tag: str, content: Any) -> ElementTree.Element:
    """`content` is the element's text, or a list of (tag, content) pairs for its children."""
    element = ElementTree.Element(tag)
    if isinstance(content, list):
        element.extend([_build_element(*child) for child in content])
    else:
        element.text = str(content)
    return element
