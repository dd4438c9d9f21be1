"""Identify images by content, and find the pairs with similar content.

N is the number of images, and P the number of pairs.
"""

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ga_plugin.datasets.io.images import read_thumbnail
from ga_plugin.errors import InputError
from ga_plugin.utils.cache_store import CacheStore, EntryType

HASH_SIDE = 16  # 256 bits; 64 bits do not separate the pages of a book
HASH_BYTES = HASH_SIDE**2 // 8
HASH_INPUT_SIDE = 4 * HASH_SIDE  # the input size of `imagehash.phash`
THUMBNAIL_SIDE = 32
ORIENTATION_COUNT = 8  # every flip and 90-degree rotation
# In bits. Recompression, resizing and a 1% crop mostly stay below it; unrelated images are above 90.
MAX_SIMILAR_DISTANCE = 32
# In standard deviations of the thumbnail. Re-encoding stays below it; one moved chess piece is above it.
MAX_DUPLICATE_DIFFERENCE = 0.5
SORT_COUNT = 48  # random bit orders in the pair search
WINDOW_SIZE = 2  # successors that each hash is compared with, in each order
PAIR_CHUNK_SIZE = 8192  # limits the thumbnail comparison to about 100 MB
MAX_THREADS = 4  # each thread holds one decoded image
CACHE_FORMAT = 1  # increment when CACHE_RECORD_TYPE or the fingerprint of any file changes
# A cache entry holds one such record for each image of a directory.
CACHE_RECORD_TYPE = np.dtype(
    [
        ('name_digest', 'V32'),
        ('version_digest', 'V32'),  # of the file's size and timestamps
        ('digest', 'V32'),
        ('hashes', 'u1', (ORIENTATION_COUNT, HASH_BYTES)),
        ('thumbnail', 'u1', (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
    ]
)

_BIT_COUNTS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1, dtype=np.uint8)


class Fingerprint(NamedTuple):
    """The content of one image file."""

    digest: bytes  # SHA-256 of the file
    hashes: NDArray[np.uint8]  # [ORIENTATION_COUNT, HASH_BYTES]: the perceptual hash of each orientation
    thumbnail: NDArray[np.uint8]  # [THUMBNAIL_SIDE, THUMBNAIL_SIDE], grayscale


def compute_fingerprints(paths: Sequence[str]) -> list[Fingerprint]:
    """Return the fingerprint of each file in `paths`. A file is read only if the cache lacks its current version."""
    locations = [os.path.split(os.path.abspath(path)) for path in paths]
    names_by_directory = defaultdict(list)
    for directory, name in dict.fromkeys(locations):
        names_by_directory[directory].append(name)
    # A default limit would evict the features and tiles of a run that has configured a higher one.
    store = CacheStore(EntryType.FINGERPRINTS, limit_gb=math.inf)
    with ThreadPoolExecutor(MAX_THREADS) as executor:
        fingerprints = {
            directory: _load_directory_fingerprints(directory, names, store, executor)
            for directory, names in names_by_directory.items()
        }
    return [fingerprints[directory][name] for directory, name in locations]


def stack_hashes(fingerprints: Sequence[Fingerprint]) -> NDArray[np.uint8]:
    """Return the hashes of `fingerprints` as [N, ORIENTATION_COUNT, HASH_BYTES]."""
    hashes = np.array([fingerprint.hashes for fingerprint in fingerprints], np.uint8)
    return hashes.reshape(-1, ORIENTATION_COUNT, HASH_BYTES)


def compute_hash_distances(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the Hamming distances [...] between two broadcastable arrays of hashes [..., HASH_BYTES]."""
    return _BIT_COUNTS[first ^ second].sum(axis=-1, dtype=np.int64)


def find_close_hashes(hashes: NDArray[np.uint8], is_reference: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the index pairs [P, 2] of `hashes` [N, HASH_BYTES] within `MAX_SIMILAR_DISTANCE`.

    The first index of each pair is one where `is_reference` [N] is set.

    This is locality-sensitive hashing by sorting: close hashes become neighbors when sorted by a random subset of
    their bits. It takes O(N log N) time even if all hashes are close. It then returns enough pairs to connect them,
    not all pairs. In a large dataset it can miss a pair near the distance limit.
    """
    random_state = np.random.RandomState(0)  # its stream is the same in every NumPy version
    hash_count = len(hashes)
    bits = np.unpackbits(hashes, axis=1).T.copy()
    pair_codes = []
    for _ in range(SORT_COUNT):
        keys = np.zeros(hash_count, np.uint64)
        for bit_index in random_state.permutation(len(bits))[:64]:
            keys <<= np.uint64(1)
            keys |= bits[bit_index]
        order = np.argsort(keys, kind='stable')
        for offset in range(1, WINDOW_SIZE + 1):
            pairs = np.stack([order[:-offset], order[offset:]], axis=1)
            pairs = pairs[is_reference[pairs].any(axis=1)]
            distances = compute_hash_distances(hashes[pairs[:, 0]], hashes[pairs[:, 1]])
            pairs = pairs[distances <= MAX_SIMILAR_DISTANCE]
            pairs = np.where(is_reference[pairs[:, :1]], pairs, pairs[:, ::-1])
            pair_codes.append(pairs[:, 0] * hash_count + pairs[:, 1])
    return np.stack(np.divmod(np.unique(np.concatenate(pair_codes)), max(hash_count, 1)), axis=1)


def find_similar_pairs(fingerprints: Sequence[Fingerprint]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the index pairs [P, 2] of images with close hashes in any orientation, and a duplicate mask [P].

    A pair is a duplicate if its thumbnails also agree at every pixel. Two views of a fixed camera are only similar.
    """
    hashes = stack_hashes(fingerprints).reshape(-1, HASH_BYTES)
    is_untransformed = np.arange(len(hashes)) % ORIENTATION_COUNT == 0
    pairs, orientations = np.divmod(find_close_hashes(hashes, is_untransformed), ORIENTATION_COUNT)
    thumbnails = np.array([fingerprint.thumbnail for fingerprint in fingerprints])
    is_duplicate = np.zeros(len(pairs), bool)
    for orientation in range(ORIENTATION_COUNT):
        pair_indices = np.flatnonzero(orientations[:, 1] == orientation)
        for start in range(0, len(pair_indices), PAIR_CHUNK_SIZE):
            chunk = pair_indices[start : start + PAIR_CHUNK_SIZE]
            first = _standardize_thumbnails(thumbnails[pairs[chunk, 0]])
            second = _standardize_thumbnails(_orient_pixels(thumbnails[pairs[chunk, 1]], orientation))
            is_duplicate[chunk] = np.abs(first - second).max(axis=(1, 2)) <= MAX_DUPLICATE_DIFFERENCE
    return pairs, is_duplicate


def _load_directory_fingerprints(
    directory: str, names: Sequence[str], store: CacheStore, executor: ThreadPoolExecutor
) -> dict[str, Fingerprint]:
    """Return the fingerprints of the files `names`, and add the new and modified ones to the entry of `directory`."""
    key = _hash_value((CACHE_FORMAT, directory)).hex()
    stored_records = np.frombuffer(store.read(key) or b'', CACHE_RECORD_TYPE).tolist()
    records = {record[0]: record for record in stored_records}
    missing_keys = {}
    for name in names:
        path = os.path.join(directory, name)
        status = os.stat(path)
        name_digest = _hash_value(name)
        version_digest = _hash_value((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        if name_digest not in records or records[name_digest][1] != version_digest:
            missing_keys[path] = name_digest, version_digest
    new_fingerprints = executor.map(_compute_fingerprint, missing_keys)
    for (name_digest, version_digest), fingerprint in zip(missing_keys.values(), new_fingerprints, strict=True):
        records[name_digest] = (name_digest, version_digest, *fingerprint)
    if missing_keys:
        store.write(key, np.array(list(records.values()), CACHE_RECORD_TYPE).tobytes())
    return {name: Fingerprint(*records[_hash_value(name)][2:]) for name in names}


def _hash_value(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()


def _compute_fingerprint(path: str) -> Fingerprint:
    digest = hashlib.sha256(Path(path).read_bytes()).digest()
    try:
        pixels = read_thumbnail(path, HASH_INPUT_SIDE)
    except InputError:  # The dataset reports the file, or has its own loader for it.
        return _build_digest_fingerprint(digest)
    if pixels.min() == pixels.max():  # All uniform images have the same perceptual hash.
        return _build_digest_fingerprint(digest)
    flipped_images = [Image.fromarray(_orient_pixels(pixels.astype(np.uint8), orientation)) for orientation in range(4)]
    bits = [imagehash.phash(image, HASH_SIDE).hash for image in flipped_images]
    bits += [matrix.T for matrix in bits]  # The DCT commutes with transposition.
    hashes = np.packbits(np.reshape(bits, (ORIENTATION_COUNT, -1)), axis=1)
    thumbnail = cv2.resize(pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return Fingerprint(digest, hashes, thumbnail.astype(np.uint8))


def _build_digest_fingerprint(digest: bytes) -> Fingerprint:
    """Return a fingerprint that matches only files with the same bytes."""
    hashes = np.tile(np.frombuffer(digest, np.uint8), (ORIENTATION_COUNT, 1))
    return Fingerprint(digest, hashes, np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8))


def _orient_pixels(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    """Bits 0 and 1 of `orientation` flip the columns and the rows of `pixels` [..., H, W]; bit 2 then transposes."""
    if orientation & 1:
        pixels = pixels[..., ::-1]
    if orientation & 2:
        pixels = pixels[..., ::-1, :]
    return pixels.swapaxes(-1, -2) if orientation & 4 else pixels


def _standardize_thumbnails(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Remove brightness and contrast from `thumbnails` [P, H, W]."""
    values = thumbnails.astype(np.float32)
    values -= values.mean(axis=(1, 2), keepdims=True)
    return values / np.maximum(values.std(axis=(1, 2), keepdims=True), 1)
