"""Atomic file writes, format versions and the cache directory."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import platformdirs
from numpy.typing import NDArray

from ga_plugin.errors import InputError

FORMAT_KEY = 'ga_plugin_format'  # the key of the format version in every stored file
CACHE_ENV_VAR = 'GA_PLUGIN_CACHE'


def get_cache_root() -> Path:
    """Return the directory in `GA_PLUGIN_CACHE`, or else the platform's user cache directory."""
    return Path(os.environ.get(CACHE_ENV_VAR) or platformdirs.user_cache_dir('ga-plugin'))


def check_format_version(version: Any, max_version: int, path: str | Path) -> None:
    """Raise an `InputError` if the format `version` of the file at `path` is above `max_version`."""
    if version > max_version:
        raise InputError(f'{path} has format version {version}; expected at most {max_version}. Upgrade ga-plugin.')


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block raises no exception."""
    partial_path = path.with_name(f'{path.name}.{uuid4().hex[:8]}.partial')  # unique for each writer
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial_path
        partial_path.replace(path)
    except OSError as error:
        if error.filename not in (None, str(partial_path)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # name the target file
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str, durable: bool = True) -> None:
    """Write `content` to `path` atomically. `durable` adds an fsync, so that it also survives a power failure."""
    with replace_atomically(path) as partial_path, partial_path.open('wb') as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_array(path: Path, array: NDArray[Any]) -> None:
    """Write `array` to `path` atomically, in the .npy format."""
    content = io.BytesIO()
    np.save(content, array)
    write_atomic(path, content.getvalue())
