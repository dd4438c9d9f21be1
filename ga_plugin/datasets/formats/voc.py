"""Pascal VOC: XML label files, and optionally a list of each subset."""

import codecs
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from xml.etree import ElementTree

from ga_plugin.datasets.formats.file_tree import FileTree, ImageMatch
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
    compute_rotated_bounds,
    make_record_error,
    normalize_class_name,
    read_label_bytes,
    validate_box,
)
from ga_plugin.errors import InputError

CORNERS = ('xmin', 'ymin', 'xmax', 'ymax')
DECLARED_ENCODING = re.compile(rb'\s*<\?xml[^>]*\bencoding\s*=\s*["\']([\w.-]+)')


def build_voc_index(labels: FileTree, images: FileTree) -> SampleIndex:
    """Pair each XML file in `labels` with its image in `images`, and assign the subsets."""

    def match_image(label_path: str) -> ImageMatch | None:
        # As in the VOC devkit, the XML file's own name comes first: renaming a pair leaves <filename> outdated.
        with suppress(InputError):  # <filename> may resolve a tie, such as a.jpg beside a.png
            if match := search_label_image(images, label_path, label_path):
                return match
        root = _parse_xml(labels.get_absolute_path(label_path))
        if root is None:
            return None
        file_name = (root.findtext('filename') or '').strip().replace('\\', '/')
        match = (
            search_label_image(images, label_path, file_name, any_suffix=False)
            or search_label_image(images, label_path, label_path)
            or search_label_image(images, label_path, file_name)
        )
        if match is None:
            image_name = file_name or posixpath.basename(label_path).rpartition('.')[0]
            raise InputError(f"{labels.get_absolute_path(label_path)}: there is no file '{image_name}' in its split.")
        return match

    samples = build_label_samples(labels, images, '.xml', match_image)
    return assign_subsets(samples, read_listed_subsets(labels, images, samples))


def read_voc(label_files: Mapping[str, Sequence[str]]) -> AnnotationFile:
    """Read `label_files`, the XML files of each image."""
    return read_label_files(label_files, _read_label_file)


def _parse_xml(path: str) -> ElementTree.Element | None:
    """None for XML of another format. Python's parser fetches no external entity, and limits how far others expand."""
    content = read_label_bytes(path)
    # The parser itself supports no multi-byte encoding other than UTF-8 and UTF-16.
    declaration = DECLARED_ENCODING.match(content)
    encoding = declaration[1].decode() if declaration else 'UTF-8'
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = 'UTF-16'
    try:
        root = ElementTree.fromstring(content.decode(encoding).lstrip('\ufeff \t\r\n'))
    except UnicodeError as error:
        raise InputError(f'{path} is not {encoding} text. Save it as UTF-8, or declare its encoding.') from error
    except (ElementTree.ParseError, LookupError) as error:
        raise InputError(f'{path} is not valid XML: {error}.') from error
    return root if root.tag == 'annotation' else None


def _read_label_file(path: str, image: str, correction_counts: Counter[str]) -> ImageRecord | None:
    root = _parse_xml(path)
    if root is None:
        return None
    location = path
    try:
        width, height = (
            float((root.findtext(f'size/{side}') or '').strip() or 0) or None for side in ('width', 'height')
        )
        record = ImageRecord(image, image, width, height)
        for object_number, element in enumerate(root.iterfind('object'), start=1):
            location = f'{path}, object {object_number}'
            record.add_annotation(_parse_object(element, location, correction_counts))
    except RECORD_ERRORS as error:
        raise make_record_error(location, error) from error
    return record


def _parse_object(element: ElementTree.Element, location: str, correction_counts: Counter[str]) -> Annotation:
    """VOC's corners are inclusive, 1-based pixel indices."""
    name = normalize_class_name(element.findtext('name') or '')
    if not name:
        raise KeyError('name')
    bndbox = element.find('bndbox')
    texts = [] if bndbox is None else [bndbox.findtext(key) for key in CORNERS]
    if not texts or None in texts:
        raise KeyError('bndbox with xmin, ymin, xmax and ymax')
    x1, y1, x2, y2 = (float(str(text)) for text in texts)
    left, top, width, height = validate_box(x1, y1, x2 - x1, y2 - y1, correction_counts)
    # A corner at 0 comes from a 0-based tool, and is on the image border in both conventions.
    box = compute_bounding_box([left and left - 1, top and top - 1, left + width, top + height])
    for attribute in element.iterfind('attributes/attribute'):  # as CVAT writes them
        degrees = float(attribute.findtext('value') or 0) if attribute.findtext('name') == 'rotation' else 0
        if degrees:
            box = compute_rotated_bounds(box, degrees, correction_counts)
    is_difficult = (element.findtext('difficult') or '').strip().lower() in ('1', 'true')
    return Annotation(box, name, location, is_crowd=is_difficult, is_ignored=is_difficult)
