"""Saved proposals: a NumPy archive of plain arrays, which needs no pickle."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ga_plugin.errors import InputError
from ga_plugin.utils.files import FORMAT_KEY, check_format_version, write_atomic

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ImageProposals:
    """The saved proposals of one image."""

    image_id: int | str  # as in the annotation file
    file_name: str  # without its directory
    proposals: NDArray[np.float32]  # [n, 5]: x1, y1, x2, y2 in the original image's pixels, and score; sorted by score


def write_proposals(path: Path, images: Sequence[ImageProposals]) -> None:
    """Write the proposals of `images` to the .npz file at `path`."""
    content = io.BytesIO()
    index = [{'id': image.image_id, 'file_name': image.file_name, 'count': len(image.proposals)} for image in images]
    proposals = np.concatenate([image.proposals for image in images], dtype=np.float32)
    np.savez(content, ga_plugin_format=FORMAT_VERSION, images=json.dumps(index), proposals=proposals)
    write_atomic(path, content.getvalue())


def read_proposals(path: str | Path) -> list[ImageProposals]:
    """Return the proposals of each image in the file at `path`. Raise `InputError` if it is corrupt."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            check_format_version(archive[FORMAT_KEY], FORMAT_VERSION, path)
            index = json.loads(str(archive['images']))
            arrays = np.split(archive['proposals'], np.cumsum([entry['count'] for entry in index])[:-1])
        return [
            ImageProposals(entry['id'], entry['file_name'], array) for entry, array in zip(index, arrays, strict=True)
        ]
    except InputError:
        raise
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'{path} is truncated or corrupt; expected an .npz file of saved proposals.') from error


def attach_proposals(path: str, images: Sequence[dict[str, Any]], ann_file: str) -> None:
    """Set 'saved_proposals' in the data infos `images` of `ann_file` from `path`, by image id and file name."""
    if not Path(path).is_file():
        raise InputError(
            f"There are no saved proposals at '{path}'. Create them with test --save-proposals, and name them with "
            '--train-proposals and --val-proposals.'
        )
    saved = {(str(image.image_id), image.file_name): image.proposals for image in read_proposals(path)}
    keys = [(str(image['img_id']), Path(image['img_path']).name) for image in images]
    if missing_keys := [key for key in keys if key not in saved]:
        if len(missing_keys) == len(keys):
            raise InputError(f'{path} belongs to another dataset or split: it has no image of {ann_file}.')
        image_id, name = missing_keys[0]
        raise InputError(
            f"{path} lacks {len(missing_keys):,} of the images in {ann_file}, such as '{name}' (id {image_id})."
        )
    for key, image in zip(keys, images, strict=True):
        image['saved_proposals'] = saved[key]
        if (saved[key][:, 2:4] > (image['width'] + 1, image['height'] + 1)).any():
            raise InputError(f"{path} belongs to another dataset: its proposals exceed the size of '{key[1]}'.")
