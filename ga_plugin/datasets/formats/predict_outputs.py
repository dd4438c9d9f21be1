"""Recognize the output of `predict`, which is not ground truth of a dataset that encloses it."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence

RESULTS_NAME = re.compile(r'predictions(\.json|_[\d_]+\.jsonl)')  # the .jsonl file is an unfinished run's
RESULTS_HEADER = re.compile(rb'\[?\s*\{\s*"file"')
HEADER_BYTES = 64
DRAWN_DIRECTORY = 'drawn'
OUTPUT_DIRECTORIES = (DRAWN_DIRECTORY, 'coco', 'voc', 'yolo')


def find_predict_outputs(root: str, directories: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the directories that `predict` writes beside each of its results files.

    Args:
        root: The dataset's directory. If it holds nothing but one run's output, the saved labels are the dataset.
        directories: The file names in each directory, by its path relative to `root`.
    """
    outputs = []
    for directory, names in directories.items():
        if not any(_is_results_file(os.path.join(root, directory), name) for name in names):
            continue
        is_only_content = (
            not directory
            and all(map(RESULTS_NAME.fullmatch, names))
            and all(path.partition('/')[0] in ('', *OUTPUT_DIRECTORIES) for path in directories)
        )
        output_names = (DRAWN_DIRECTORY,) if is_only_content else OUTPUT_DIRECTORIES
        outputs += [posixpath.join(directory, name) for name in output_names]
    return outputs


def _is_results_file(directory: str, name: str) -> bool:
    if not RESULTS_NAME.fullmatch(name):
        return False
    with open(os.path.join(directory, name), 'rb') as file:
        return bool(RESULTS_HEADER.match(file.read(HEADER_BYTES)))
