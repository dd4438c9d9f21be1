"""Read the frames of a video or of an animated image."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ga_plugin.datasets.formats.file_tree import is_image
from ga_plugin.datasets.io.animation import ANIMATION_SUFFIXES, AnimationReader, is_animation
from ga_plugin.datasets.io.video_reader import VIDEO_SUFFIXES, VideoFrame, VideoReader

FrameReader = VideoReader | AnimationReader


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_image_or_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a still image, an animated one or a video."""
    return is_image(path.name) or is_video(path) or path.suffix.lower() in ANIMATION_SUFFIXES


def create_frame_reader(path: Path) -> FrameReader | None:
    """Return a reader for the frames of `path`, or None for a still image."""
    if is_video(path):
        return VideoReader(path)
    return AnimationReader(path) if is_animation(path) else None


def iter_frames(reader: FrameReader, stride: int) -> Iterator[tuple[int, VideoFrame]]:
    """Yield every `stride`-th frame of `reader` with its index. Its duration includes the frames that are skipped."""
    for index, frame in itertools.islice(enumerate(reader), 0, None, stride):
        yield index, replace(frame, duration=frame.duration * stride)
