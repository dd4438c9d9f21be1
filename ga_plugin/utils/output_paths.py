"""Check a command's output paths before it starts: an output may replace only a previous output of its type."""

import mmap
import os
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from ga_plugin.errors import InputError

IMAGE_MARKER = 'Drawn by ga-plugin'  # in the metadata of every image that we write
CONVERTED_DATASET_MARKER = 'Converted by ga-plugin check-data'


class OutputType(Enum):
    """The type of an output file. Each value is a regular expression that the bytes of such a file match."""

    IMAGE = IMAGE_MARKER.encode()
    PLOT = IMAGE + rb'|Matplotlib'  # for plots whose name we choose, which a user's image is unlikely to have
    COCO_RESULTS = rb'\A\[(\]|\{"image_id": [^{]+, "category_id": [^{]+, "bbox": \[[^]]+\], "score")'
    PREDICTIONS = rb'\A\[\{"file": [^{]*?, "(width|error)": '
    CONVERTED_DATASET = rb'\A\{"info": \{"description": "' + CONVERTED_DATASET_MARKER.encode()
    METRICS = rb'\A\{(\}|\n  "[^"]+/)'
    PROPOSALS = rb'ga_plugin_format\.npy'
    ANCHORS = rb"\A\x93NUMPY[\s\S]{4}\{'descr': '<f4', 'fortran_order': \w+, 'shape': \(\d+, 4\)"
    ONNX_MODEL = rb'\n\x07classes'  # the key of our metadata, as protobuf encodes it
    REPORT = b'<meta name="generator" content="ga-plugin">'
    TIMINGS = rb'\A\{\n "setting": '
    TABLE = rb'\A(class,boxes,|config,metric,|\| config \| seeds)'
    NEW_FILE = rb'(?!)'  # matches nothing, so nothing is replaced

    def matches(self, path: Path) -> bool:
        """Return whether `path` is a non-empty file of this type."""
        if not path.is_file() or not path.stat().st_size:
            return False
        with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return re.search(self.value, content) is not None


def check_output_paths(
    outputs: Iterable[tuple[Path | None, OutputType]], inputs: Iterable[str | Path | None] = ()
) -> None:
    """Raise an `InputError` if one of `outputs` is another output, one of `inputs`, or a file of another type."""
    existing_outputs = {}
    resolved_paths = set()
    for path, output_type in outputs:
        if path is None:
            continue
        if path.resolve() in resolved_paths:
            raise InputError(f"Two outputs are both '{path}'. They must be different files.")
        resolved_paths.add(path.resolve())
        if path.exists():
            existing_outputs[_get_file_id(path)] = path, output_type
    for input_path in inputs if existing_outputs else ():
        if input_path and os.path.exists(input_path) and _get_file_id(input_path) in existing_outputs:
            raise InputError(f"The output would overwrite the input '{input_path}'. Use a different output path.")
    for path, output_type in existing_outputs.values():
        if not output_type.matches(path):
            raise InputError(
                f"The output would overwrite '{path}', which exists already and is not a previous output of this "
                'command. Move it, or use a different output path.'
            )


def check_suffix(path: Path | None, flag: str, *suffixes: str) -> None:
    """Raise an `InputError` if `path`, the value of the option `flag`, has none of `suffixes`."""
    if path and path.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, but got '{path}'.")


def _get_file_id(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
