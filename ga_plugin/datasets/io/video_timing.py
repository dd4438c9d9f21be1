"""Convert the timestamps of a video stream to the times at which its frames are shown."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

DEFAULT_FRAME_RATE = 25  # FFmpeg's default for a stream that declares no rate
MAX_TIMESTAMP_GAP = 10  # seconds; in a format that allows discontinuities, FFmpeg takes a longer gap for one
TIME_RESOLUTION = Fraction(1, 360_000)  # seconds; divides the frame durations of the usual rates, NTSC's included

Packets = Iterator[Any]  # of av.Packet, which is generic only in recent versions


def to_fraction(value: Any) -> Fraction:
    """Convert one of PyAV's rationals, whose type depends on its version. An unset one gives 0."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


def has_pts(container: InputContainer) -> bool:
    """Return False for AVI, which stores no presentation timestamps. FFmpeg's guesses for it are out of order."""
    return container.format.name != 'avi'


def get_frame_duration(stream: av.VideoStream) -> Fraction:
    """Return the nominal duration of a frame in seconds."""
    return 1 / (to_fraction(stream.guessed_rate) or Fraction(DEFAULT_FRAME_RATE))


def remove_discontinuities(packets: Packets, stream: av.VideoStream) -> Packets:
    """Shift the timestamps of `packets` where they restart or jump, as in a broadcast or in concatenated files."""
    time_base = to_fraction(stream.time_base)
    nominal_step = round(get_frame_duration(stream) / time_base)
    offset = 0
    previous_dts = None
    for packet in packets:
        if packet.dts is not None:
            step = 0 if previous_dts is None else packet.dts - previous_dts
            previous_dts = packet.dts
            if not 0 <= step * time_base <= MAX_TIMESTAMP_GAP:
                offset += nominal_step - step
            packet.dts += offset
        if packet.pts is not None:
            packet.pts += offset
        yield packet


class FrameClock:
    """Converts a stream's timestamps, which may be missing or out of order, to strictly increasing seconds."""

    def __init__(self, container: InputContainer, stream: av.VideoStream):
        self._time_base = to_fraction(stream.time_base)
        self._default_duration = get_frame_duration(stream)
        self._has_pts = has_pts(container)
        self._start_timestamp = stream.start_time if self._has_pts else None
        self._previous_timestamp: int | None = None
        self._min_time = Fraction(0)
        self._expected_time = Fraction(0)

    def compute_timing(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        """Return the time and the duration of `frame`, which follows the frame of the previous call."""
        time = self._expected_time
        timestamp = frame.pts if self._has_pts else frame.dts
        if timestamp is not None and timestamp != self._previous_timestamp:
            if self._start_timestamp is None:
                self._start_timestamp = timestamp
            time = max(self._min_time, (timestamp - self._start_timestamp) * self._time_base)
        duration = frame.duration * self._time_base if frame.duration > 0 else self._default_duration
        self._previous_timestamp = timestamp
        self._min_time = time + TIME_RESOLUTION
        self._expected_time = time + duration
        return time, duration
