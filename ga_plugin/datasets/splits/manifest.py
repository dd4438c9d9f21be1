"""The record of a run's training and validation images that checkpoints store. It identifies them by content."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ga_plugin.datasets.splits.fingerprints import (
    HASH_BYTES,
    ORIENTATION_COUNT,
    Fingerprint,
    compute_hash_distances,
    find_close_hashes,
    stack_hashes,
)
from ga_plugin.errors import InputError

MANIFEST_KEY = 'split_manifest'  # in a dataset's metainfo, and so in a checkpoint's dataset_meta
SUBSETS = ('train', 'val')
DIGEST_BYTES = 8
STEM_DIGEST_BYTES = 4
MAX_COPY_DISTANCE = 16  # bits between the hashes of an image and its recompressed or resized copy
# The stored layout: base64 of one byte for `is_fixed_camera`, followed by these records.
RECORD_TYPE = np.dtype(
    [('subset', 'u1'), ('digest', f'V{DIGEST_BYTES}'), ('stem', f'V{STEM_DIGEST_BYTES}'), ('hash', 'u1', HASH_BYTES)]
)


@dataclass(frozen=True)
class SplitManifest:
    """The subset, the file digest and the perceptual hash of each image of a run. It holds no file name."""

    records: NDArray[Any]  # of RECORD_TYPE
    is_fixed_camera: bool  # if so, close hashes do not show that two files are one image

    @classmethod
    def build(
        cls,
        file_names: Sequence[str],
        fingerprints: Sequence[Fingerprint],
        subsets: Sequence[str | None],
        is_fixed_camera: bool,
    ) -> 'SplitManifest':
        """`subsets` has 'train', 'val' or None for each image. Images with None are not recorded."""
        records = [
            (SUBSETS.index(subset), fingerprint.digest[:DIGEST_BYTES], _hash_stem(file_name), fingerprint.hashes[0])
            for file_name, fingerprint, subset in zip(file_names, fingerprints, subsets, strict=True)
            if subset
        ]
        return cls(np.array(records, RECORD_TYPE), is_fixed_camera)

    @classmethod
    def concatenate(cls, manifests: Sequence['SplitManifest']) -> 'SplitManifest':
        """Return one manifest with the distinct records of `manifests`."""
        records = dict.fromkeys(record.tobytes() for manifest in manifests for record in manifest.records)
        is_fixed_camera = any(manifest.is_fixed_camera for manifest in manifests)
        return cls(np.frombuffer(b''.join(records), RECORD_TYPE), is_fixed_camera)

    @classmethod
    def decode(cls, text: str) -> 'SplitManifest':
        """Parse `text`, the result of `encode`."""
        try:
            content = base64.b64decode(text, validate=True)
            return cls(np.frombuffer(content, RECORD_TYPE, offset=1), bool(content[0]))
        except (TypeError, ValueError) as error:
            raise InputError(f"The model's {MANIFEST_KEY} is corrupt: {error}.") from error

    def encode(self) -> str:
        """Return one ASCII string, which a config and a safetensors header can both hold."""
        return base64.b64encode(bytes([self.is_fixed_camera]) + self.records.tobytes()).decode()

    def select_subset(self, subset: str) -> 'SplitManifest':
        """Return the manifest of the images in `subset`."""
        return replace(self, records=self.records[self.records['subset'] == SUBSETS.index(subset)])

    def count_images(self, subset: str) -> int:
        """Return the number of recorded images in `subset`."""
        return len(self.select_subset(subset).records)

    def match_copies(
        self, file_names: Sequence[str], fingerprints: Sequence[Fingerprint], max_distance: int = MAX_COPY_DISTANCE
    ) -> list[str | None]:
        """Return the result of `match_identical` for each image, or else that of `match_similar`."""
        identical_subsets = self.match_identical(file_names, fingerprints)
        if self.is_fixed_camera or not len(self.records):
            return identical_subsets
        matches = zip(identical_subsets, self.match_similar(fingerprints, max_distance), strict=True)
        return [identical or similar for identical, similar in matches]

    def match_identical(self, file_names: Sequence[str], fingerprints: Sequence[Fingerprint]) -> list[str | None]:
        """Return the subset of the recorded file with the same bytes as each image, or None.

        If both subsets have such a file, the stem decides, and otherwise 'train' does.
        """
        subsets: dict[bytes, str] = {}
        for subset_index, digest, stem, _ in sorted(self.records.tolist(), key=lambda record: record[0]):
            subsets.setdefault(digest, SUBSETS[subset_index])
            subsets.setdefault(digest + stem, SUBSETS[subset_index])
        digests = [fingerprint.digest[:DIGEST_BYTES] for fingerprint in fingerprints]
        return [
            subsets.get(digest + _hash_stem(file_name), subsets.get(digest))
            for file_name, digest in zip(file_names, digests, strict=True)
        ]

    def match_similar(self, fingerprints: Sequence[Fingerprint], max_distance: int) -> list[str | None]:
        """Return the subset of the nearest recorded image within `max_distance` bits of each image, or None."""
        record_count = len(self.records)
        hashes = np.concatenate([self.records['hash'], stack_hashes(fingerprints).reshape(-1, HASH_BYTES)])
        pairs = find_close_hashes(hashes, np.arange(len(hashes)) < record_count)
        pairs = pairs[pairs[:, 1] >= record_count]
        distances = compute_hash_distances(hashes[pairs[:, 0]], hashes[pairs[:, 1]])
        image_indices = (pairs[:, 1] - record_count) // ORIENTATION_COUNT
        subset_indices = self.records['subset'][pairs[:, 0]]
        subsets: list[str | None] = [None] * len(fingerprints)
        matches = zip(distances.tolist(), subset_indices.tolist(), image_indices.tolist(), strict=True)
        for distance, subset_index, image_index in sorted(matches):  # 'train' wins a tie
            if distance <= max_distance and subsets[image_index] is None:
                subsets[image_index] = SUBSETS[subset_index]
        return subsets


def _hash_stem(file_name: str) -> bytes:
    return hashlib.sha256(PurePath(file_name).stem.encode(errors='surrogatepass')).digest()[:STEM_DIGEST_BYTES]
