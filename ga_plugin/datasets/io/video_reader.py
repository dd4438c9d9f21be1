"""Decode a video into upright frames with PyAV."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray
from PIL import Image

from ga_plugin.datasets.io.video_container import find_container_corruption, open_video, read_packets
from ga_plugin.datasets.io.video_timing import FrameClock, Packets, remove_discontinuities, to_fraction
from ga_plugin.errors import InputError

VIDEO_SUFFIXES = (
    *('.264', '.265', '.3g2', '.3gp', '.3gpp', '.asf', '.avi', '.dav', '.divx', '.dv', '.f4v', '.flv', '.h264'),
    *('.h265', '.hevc', '.ivf', '.m2t', '.m2ts', '.m2v', '.m4v', '.mjpeg', '.mjpg', '.mkv', '.mod', '.mov', '.mp4'),
    *('.mpe', '.mpeg', '.mpg', '.mts', '.mxf', '.nut', '.ogv', '.qt', '.rm', '.rmvb', '.ts', '.vob', '.webm', '.wmv'),
    '.y4m',
)


@dataclass(frozen=True)
class VideoFrame:
    """One upright frame of a video or an animated image.

    Args:
        image: A PIL image, or a uint8 array [H, W, 3] in BGR order.
        time: Seconds from the start of the video. It increases by at least TIME_RESOLUTION per frame.
        duration: Seconds for which the frame is shown if no frame follows.
        sample_aspect_ratio: The displayed width of a pixel divided by its height.
    """

    image: Image.Image | NDArray[np.uint8]
    time: Fraction
    duration: Fraction
    sample_aspect_ratio: Fraction = Fraction(1)


class VideoReader:
    """Iterates once over every decodable frame of the video at `path`, also those after a corrupt segment.

    The iteration raises `InputError` if the file cannot be opened, or after the last frame if it is corrupt.
    `frame_count` is the count that the container declares, or 0; it is set when the iteration starts.
    """

    def __init__(self, path: Path):
        self.path = path
        self.frame_count = 0
        self._corruption: str | None = None

    def __iter__(self) -> Iterator[VideoFrame]:
        self._corruption = find_container_corruption(self.path)  # before the first frame, so no encoder thread runs yet
        decoded_count = 0
        with open_video(self.path) as (container, stream):
            self.frame_count = stream.frames
            clock = FrameClock(container, stream)
            orientation = None
            for frame in self._decode_frames(container, stream):
                orientation = orientation or _read_orientation(frame)
                aspect_ratio = to_fraction(stream.sample_aspect_ratio) or Fraction(1)
                if orientation.transpose:
                    aspect_ratio = 1 / aspect_ratio
                time, duration = clock.compute_timing(frame)
                yield VideoFrame(_convert_frame(frame, orientation), time, duration, aspect_ratio)
                decoded_count += 1
        if self._corruption:
            raise InputError(f"'{self.path}' is corrupt: {self._corruption}. {decoded_count:,} frames were decoded.")
        if not decoded_count:
            raise InputError(f"'{self.path}' has 0 decodable frames; expected at least 1.")

    def _decode_frames(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        packets = self._read_stream_packets(container, stream)
        if container.format.flags & av.format.Flags.ts_discont.value:
            packets = remove_discontinuities(packets, stream)
        for packet in itertools.chain(packets, [None]):  # None flushes the decoder
            try:
                frames = stream.decode(packet)
            except av.FFmpegError as error:
                self._corruption = self._corruption or f'a packet cannot be decoded ({error.strerror})'
                continue
            if any(frame.is_corrupt for frame in frames):
                self._corruption = self._corruption or 'a frame is corrupt'
            yield from frames

    def _read_stream_packets(self, container: InputContainer, stream: av.VideoStream) -> Packets:
        try:
            yield from (packet for packet in read_packets(container) if packet.stream_index == stream.index)
        except av.FFmpegError as error:
            self._corruption = self._corruption or f'a part of it cannot be read ({error.strerror})'


@dataclass(frozen=True)
class _Orientation:
    """The steps that make a stored frame upright, in this order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


def _read_orientation(frame: av.VideoFrame) -> _Orientation:
    side_data: Any = frame.side_data
    display_matrix = side_data.get('DISPLAYMATRIX')
    if display_matrix is None:
        return _Orientation()
    # The matrix maps a stored point (x, y) to the displayed point (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(display_matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        return _Orientation(transpose=True, flip_x=c < 0, flip_y=b < 0)
    return _Orientation(flip_x=a < 0, flip_y=d < 0)


def _convert_frame(frame: av.VideoFrame, orientation: _Orientation) -> Any:
    """Return `frame` upright. 16-bit gray keeps its values, so that the model maps them as in a 16-bit image."""
    is_gray16 = frame.format.name in ('gray16le', 'gray16be')
    pixels: NDArray[Any] = frame.to_ndarray(format='gray16le' if is_gray16 else 'bgr24')
    if orientation.transpose:
        pixels = pixels.swapaxes(0, 1)
    if orientation.flip_x:
        pixels = pixels[:, ::-1]
    if orientation.flip_y:
        pixels = pixels[::-1]
    pixels = np.ascontiguousarray(pixels)
    return Image.fromarray(pixels) if is_gray16 else pixels
