"""Decode animated GIF, PNG, WebP and AVIF images with Pillow, which also decodes the still ones."""

import struct
import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from PIL import Image, ImageSequence

from ga_plugin.datasets.io.video_reader import VideoFrame
from ga_plugin.errors import InputError

ANIMATION_SUFFIXES = ('.apng', '.avif', '.avifs', '.gif', '.png', '.webp')
ANIMATION_FORMATS = ('AVIF', 'GIF', 'PNG', 'WEBP')  # the further frames of a TIFF or MPO file are pages or previews
# Browsers show a frame that declares at most MIN_DURATION_MS for DEFAULT_DURATION_MS.
MIN_DURATION_MS = 10
DEFAULT_DURATION_MS = 100
# What Pillow's decoders raise for a corrupt or oversized file.
DECODE_ERRORS = (
    *(EOFError, IndexError, OSError, RuntimeError, SyntaxError, ValueError),
    *(struct.error, Image.DecompressionBombError),
)


def is_animation(path: Path) -> bool:
    """Return whether `path` is an image with several frames. An unreadable one is left to the image reader."""
    if path.suffix.lower() not in ANIMATION_SUFFIXES:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', Image.DecompressionBombWarning)  # the image reader has its own limit
            with Image.open(path) as image:
                return image.format in ANIMATION_FORMATS and getattr(image, 'is_animated', False)
    except DECODE_ERRORS:
        return False


class AnimationReader:
    """Iterates over the frames of the animated image at `path`, with the interface of `VideoReader`."""

    frame_count = 0  # Pillow would have to read a whole GIF to count its frames

    def __init__(self, path: Path):
        self.path = path

    def __iter__(self) -> Iterator[VideoFrame]:
        time = Fraction(0)
        decoded_count = 0
        try:
            with Image.open(self.path) as animation:
                has_poster = animation.info.get('default_image')  # a PNG's still image, outside its animation
                for index, frame in enumerate(ImageSequence.Iterator(animation)):
                    image = frame.copy()
                    if has_poster and index == 0:
                        continue
                    duration_ms = image.info.get('duration') or 0
                    duration = Fraction(duration_ms if duration_ms > MIN_DURATION_MS else DEFAULT_DURATION_MS) / 1000
                    yield VideoFrame(image, time, duration)
                    time += duration
                    decoded_count += 1
                declared_count = getattr(animation, 'n_frames', 1) - bool(has_poster)
            if decoded_count < declared_count:
                raise EOFError(f'it ends before the {declared_count:,} frames that it declares')
        except DECODE_ERRORS as error:
            raise InputError(f"'{self.path}' is corrupt: {error}. {decoded_count:,} frames were decoded.") from error
