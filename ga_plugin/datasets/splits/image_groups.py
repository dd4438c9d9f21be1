"""Group the images that come from one source: copies, near-duplicates and video frames."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from ga_plugin.datasets.splits.fingerprints import (
    Fingerprint,
    compute_hash_distances,
    find_similar_pairs,
    stack_hashes,
)

ROBOFLOW_NAME = re.compile(r'(?P<source>.+?)\.rf\.[0-9a-z]+', re.IGNORECASE)  # photo_jpg.rf.HASH.jpg
LABEL_STUDIO_PREFIX = re.compile(r'^[0-9a-f]{8}-')  # differs for each uploaded file
NUMBERED_STEM = re.compile(r'(?P<prefix>.*?)(?P<number>\d+)\D*')
CAMERA_STILL_STEM = re.compile(r'[A-Z_]{3}[A-Z_0]\d{4}(\D.*)?')  # IMG_0001 or DSC00001, by the DCF standard
VIDEO_WORD = re.compile(
    r'(?<![a-z])(frame|video|vid|clip|seq|sequence|mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv)(?![a-z])', re.IGNORECASE
)
# case001/0001.png, and MOT's img1/000001.jpg. A year, as in train2017, does not number a sequence.
SEQUENCE_DIRECTORY = re.compile(r'(?<!\d)(?!(19|20)\d\d$)\d{2,}$|^img1$')
MIN_INFERRED_FRAMES = 3
MAX_FRAME_DISTANCE = 80  # bits of the median step between frames; unrelated images are above 90
MIN_SEGMENT_LENGTH = 8  # frames
FIXED_CAMERA_FRACTION = 0.5  # of the images; if more are similar to each other, similarity identifies no source


class Relation(Enum):
    """A reason for two images to be in one group. The value describes the groups in the log."""

    COPY = 'identical files and Roboflow copies'
    DUPLICATE = 'near-identical images'
    SIMILAR = 'images of one scene'
    VIDEO = 'the frames of a video'
    SEGMENT = 'consecutive frames'


@dataclass(frozen=True)
class Frame:
    """The position of an image in a video."""

    video: str
    index: int  # among the frames of the video that the dataset has

    @property
    def segment(self) -> str:
        """The segment length grows with `index`, so that appended frames move no segment boundary."""
        length = max(MIN_SEGMENT_LENGTH, 2 ** max(self.index.bit_length() - 3, 0))
        return f'{self.video}#{self.index - self.index % length}'


class ImageRelations:
    """The relations among N images, from their `paths` and `fingerprints`.

    The paths name the videos, so paths relative to the dataset give keys that do not depend on its location.
    """

    def __init__(self, paths: Sequence[str], fingerprints: Sequence[Fingerprint]):
        self._paths = [PurePath(path) for path in paths]
        self._digests = [fingerprint.digest.hex() for fingerprint in fingerprints]
        self._sources = [_parse_roboflow_source(path) for path in self._paths]
        self._frames = _find_frames(self._paths, stack_hashes(fingerprints))
        similar_pairs, is_duplicate = find_similar_pairs(fingerprints)
        self._pairs = {
            Relation.COPY: np.concatenate([_pair_equal_keys(self._digests), _pair_equal_keys(self._sources)]),
            Relation.DUPLICATE: similar_pairs[is_duplicate],
            Relation.SIMILAR: similar_pairs,
            Relation.VIDEO: _pair_equal_keys(frame and frame.video for frame in self._frames),
            Relation.SEGMENT: _pair_equal_keys(frame and frame.segment for frame in self._frames),
        }
        largest_group_size = max(map(len, self.build_groups([Relation.SIMILAR])), default=0)
        self.is_fixed_camera = largest_group_size > max(FIXED_CAMERA_FRACTION * len(paths), 2)
        if self.is_fixed_camera:
            self._pairs[Relation.SIMILAR] = self._pairs[Relation.DUPLICATE]

    def build_groups(self, relations: Iterable[Relation]) -> list[list[int]]:
        """Return the image indices of each connected component under `relations`."""
        pairs = np.concatenate([np.empty((0, 2), np.int64), *(self._pairs[relation] for relation in relations)])
        image_count = len(self._paths)
        graph = coo_matrix((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), (image_count, image_count))
        _, labels = connected_components(graph, directed=False)
        groups = defaultdict(list)
        for index, label in enumerate(labels.tolist()):
            groups[label].append(index)
        return list(groups.values())

    def get_group_key(self, group: Sequence[int], relations: Sequence[Relation]) -> str:
        """Return an identifier of `group`, built under `relations`, that further frames or copies do not change."""
        frames = [frame for index in group if (frame := self._frames[index])]
        if frames and Relation.VIDEO in relations:
            return min(frame.video for frame in frames)
        if frames and Relation.SEGMENT in relations:
            return min(frames, key=lambda frame: (frame.video, frame.index)).segment
        sources = [source for index in group if (source := self._sources[index])]
        if sources and Relation.COPY in relations:
            return min(sources)
        # A copy usually has a longer name, or a higher number, than its original.
        original = min(group, key=lambda index: (len(self._paths[index].name), self._paths[index]))
        return self._digests[original]


def _parse_roboflow_source(path: PurePath) -> str | None:
    match = ROBOFLOW_NAME.match(path.name)
    return match['source'] if match else None


def _find_frames(paths: Sequence[PurePath], hashes: NDArray[np.uint8]) -> list[Frame | None]:
    """Numbered files with one prefix in one directory are a video if their names or their `hashes` show it."""
    sequences: dict[tuple[PurePath, str], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for image_index, path in enumerate(paths):
        stem = LABEL_STUDIO_PREFIX.sub('', _parse_roboflow_source(path) or path.stem)
        match = NUMBERED_STEM.fullmatch(stem)
        if match and not CAMERA_STILL_STEM.fullmatch(stem):
            sequences[path.parent, match['prefix']][int(match['number'])].append(image_index)
    frames: list[Frame | None] = [None] * len(paths)
    for (directory, prefix), images_by_number in sequences.items():
        frame_images = [images_by_number[number] for number in sorted(images_by_number)]
        first_copies = [image_indices[0] for image_indices in frame_images]
        if _has_video_name(directory, prefix) or _has_continuous_content(hashes[first_copies]):
            for frame_index, image_indices in enumerate(frame_images):
                for image_index in image_indices:
                    frames[image_index] = Frame(f'{directory.as_posix()}/{prefix}', frame_index)
    return frames


def _has_video_name(directory: PurePath, prefix: str) -> bool:
    if VIDEO_WORD.search(prefix) or VIDEO_WORD.search(directory.name):
        return True
    return not prefix and SEQUENCE_DIRECTORY.search(directory.name) is not None


def _has_continuous_content(hashes: NDArray[np.uint8]) -> bool:
    """`hashes` [frames, orientations, bytes] are in frame order."""
    if len(hashes) < MIN_INFERRED_FRAMES:
        return False
    distances = compute_hash_distances(hashes[:-1, :1], hashes[1:]).min(axis=1)
    return bool(np.median(distances) <= MAX_FRAME_DISTANCE)


def _pair_equal_keys(keys: Iterable[Hashable]) -> NDArray[np.int64]:
    """Pair each index with the first index that has its key. None equals no key."""
    first_indices: dict[Hashable, int] = {}
    pairs = [(first_indices.setdefault(key, index), index) for index, key in enumerate(keys) if key is not None]
    return np.array(pairs, np.int64).reshape(-1, 2)
