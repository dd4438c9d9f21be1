"""The on-disk cache of recomputable data: frozen backbone features, training tiles and image fingerprints."""

import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path

from filelock import FileLock

from ga_plugin.utils.files import get_cache_root, write_atomic

DEFAULT_LIMIT_GB = 30
RESERVED_DISK_BYTES = 5 * 10**9  # left free for checkpoints and other programs
# Every epoch reads every entry, so plain LRU eviction would give a dataset that exceeds the limit no cache hit at all.
MIN_IDLE_SECONDS = 24 * 3600
LOCK_TIMEOUT_SECONDS = 5  # a suspended process may hold the lock; the write is then skipped
CHECKSUM_BYTES = 4
# The total size of all entries. Processes share it, so that they keep one limit without a directory scan per write.
USAGE_FILENAME = 'ga-plugin-cache.usage'
LOCK_FILENAME = 'ga-plugin-cache.lock'


class EntryType(Enum):
    """The value is both the subdirectory and the file extension of the entries."""

    FEATURES = 'features'
    TILES = 'tiles'
    FINGERPRINTS = 'fingerprints'


# By subdirectory, the names of the files that this package writes. No other file is ever counted or deleted.
ENTRY_PATTERNS = {entry_type.value: rf'[0-9a-f]{{64}}\.{entry_type.value}' for entry_type in EntryType}
# Images extracted from label files are opened by path during a run, so they are exempt from eviction and the limit.
ALL_PATTERNS = {**ENTRY_PATTERNS, 'embedded': r'[0-9a-f]{64}(\.\w+)?'}
PARTIAL_PATTERN = r'(\.[0-9a-f]{8}\.partial)?'  # the suffix of an interrupted `write_whole`


def scan_files(root: Path, patterns: Mapping[str, str] = ALL_PATTERNS) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the path and status of each file under `root` whose name matches the pattern of its subdirectory."""
    for subdirectory, pattern in patterns.items():
        for path in (root / subdirectory).glob('*'):
            if re.fullmatch(pattern + PARTIAL_PATTERN, path.name) and path.is_file():
                with suppress(FileNotFoundError):  # removed by another process
                    yield path, path.stat()


def clear_cache(root: Path) -> list[int]:
    """Delete the files that this package wrote under `root`. Return the size in bytes of each."""
    sizes = []
    for path, status in scan_files(root):
        path.unlink(missing_ok=True)
        sizes.append(status.st_size)
    (root / USAGE_FILENAME).unlink(missing_ok=True)  # makes running processes scan again
    return sizes


class CacheStore:
    """Checksummed byte strings in files under `get_cache_root()`, shared between processes.

    A key is a SHA-256 hex digest of everything that determines the payload. A missing, corrupt or unwritable entry
    is never an error: the caller recomputes the payload.

    Args:
        entry_type: The type of the entries that this instance reads and writes.
        limit_gb: The limit on the total size of the entries of all types. With 0, nothing is written.
    """

    def __init__(self, entry_type: EntryType, limit_gb: float = DEFAULT_LIMIT_GB):
        self.entry_type = entry_type
        self.limit_bytes = limit_gb * 1e9
        self.root = get_cache_root()
        self.directory = self.root / entry_type.value
        self._idle_before = time.time() - MIN_IDLE_SECONDS
        self._idle_paths: list[Path] | None = None  # least recently used last; None until the first scan

    def __contains__(self, key: str) -> bool:
        return os.path.exists(self._get_path(key))

    def read(self, key: str) -> bytes | None:
        """Return the payload of `key`, or None if the entry is missing or fails its checksum."""
        path = self._get_path(key)
        try:
            with path.open('rb', buffering=0) as file:
                checksum = file.read(CHECKSUM_BYTES)
                payload = file.readall()
        except OSError:
            return None
        if checksum != _compute_checksum(key, payload):
            return None
        with suppress(OSError):  # a read-only cache is still usable
            os.utime(path)
        return payload

    def write(self, key: str, payload: bytes) -> bool:
        """Store `payload` under `key` if it fits the limit and the disk. Return whether it was stored."""
        size = CHECKSUM_BYTES + len(payload)
        if size > self.limit_bytes:
            return False
        path = self._get_path(key)
        # filelock raises NotImplementedError on a file system without locks.
        with suppress(OSError, NotImplementedError):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries reveal the images
            with FileLock(self.root / LOCK_FILENAME, timeout=LOCK_TIMEOUT_SECONDS):
                if self._reserve_space(path, size):
                    # The checksum detects what a power failure truncates, so no fsync is needed.
                    write_atomic(path, _compute_checksum(key, payload) + payload, durable=False)
                    return True
        return False

    def _get_path(self, key: str) -> Path:
        return self.directory / f'{key}.{self.entry_type.value}'

    def _reserve_space(self, path: Path, size: int) -> bool:
        """Evict idle entries until `size` bytes fit at `path`, and record the new usage. The caller holds the lock."""
        used_bytes = self._read_usage()
        free_bytes = shutil.disk_usage(self.directory).free - RESERVED_DISK_BYTES
        capacity = min(self.limit_bytes, used_bytes + free_bytes)
        used_bytes -= _remove_file(path)  # a corrupt entry, or one that another process has just written
        while used_bytes + size > capacity and self._idle_paths:
            used_bytes -= _remove_file(self._idle_paths.pop(), modified_before=self._idle_before)
        has_space = used_bytes + size <= capacity
        if has_space:
            used_bytes += size
        (self.root / USAGE_FILENAME).write_text(str(used_bytes))
        return has_space

    def _read_usage(self) -> int:
        """Return the total size of all entries. The first call scans, which corrects for kills and manual deletion."""
        if self._idle_paths is not None:
            with suppress(FileNotFoundError, ValueError):
                return int((self.root / USAGE_FILENAME).read_text())
        entries = sorted(scan_files(self.root, ENTRY_PATTERNS), key=lambda entry: entry[1].st_mtime, reverse=True)
        self._idle_paths = [path for path, status in entries if status.st_mtime < self._idle_before]
        return sum(status.st_size for _, status in entries)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    """The CRC-32 also covers `key`, so that a file with the content of another entry fails it."""
    return zlib.crc32(payload, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES, 'little')


def _remove_file(path: Path, modified_before: float = float('inf')) -> int:
    """Delete `path` if it exists and is older than the timestamp `modified_before`. Return the bytes freed."""
    with suppress(FileNotFoundError):
        status = path.stat()
        if status.st_mtime < modified_before:
            path.unlink()
            return status.st_size
    return 0
