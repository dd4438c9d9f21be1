"""Open a video's container, read its packets, and detect corruption in it without decoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.logging
from av.container import InputContainer

from ga_plugin.datasets.io.video_timing import Packets, get_frame_duration, has_pts, to_fraction
from ga_plugin.errors import InputError

# Some demuxers skip corrupt data without marking a packet. These log an error then, and others one of the messages.
ERROR_LOGGING_DEMUXERS = ('asf', 'flv', 'matroska,webm', 'mov,mp4,m4a,3gp,3g2,mj2', 'ogg')
CORRUPTION_MESSAGES = ('Continuity check failed', 'freeing incomplete packet')
# These stop without a message at some corruption, and their formats declare a duration but no frame count.
DURATION_DEMUXERS = ('asf', 'flv')
DURATION_TOLERANCE = 0.5  # seconds; their last packets have no duration
MAX_MPEG_FRAME_GAP = 3.5  # frame durations; MPEG-1 and MPEG-2 video show a frame at most 3 times
# Before version 19, PyAV fails by default on a title that is not UTF-8. Later versions do not have this argument.
OPEN_ARGUMENTS: dict[str, Any] = {'metadata_errors': 'replace'} if int(av.__version__.split('.')[0]) < 19 else {}

LogRecords = list[tuple[int, str, str]]  # level, component name and message


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open the file at `path`, and yield its container and its main video stream."""
    try:
        # In an absolute path, FFmpeg cannot take 'name:' for a protocol. 'sortdts' makes it read an AVI file by its
        # index, which keeps the timestamps after a corrupt segment.
        container = av.open(str(path.absolute()), 'r', container_options={'fflags': '+sortdts'}, **OPEN_ARGUMENTS)
    except av.FFmpegError as error:
        raise InputError(f"'{path}' cannot be opened as a video: {error.strerror}.") from error
    with container:
        stream = container.streams.best('video')
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise InputError(f"'{path}' has no video stream in a codec that FFmpeg decodes.")
        yield container, stream


def read_packets(container: InputContainer) -> Packets:
    """Yield the non-empty packets of all streams. Raises `av.FFmpegError` if the rest of the file is unreadable."""
    for packet in container.demux():
        if packet.size:
            yield packet
        elif packet.dts is None and packet.pos is None:
            return  # PyAV ends with blank packets. Version 17 fails on the last one if a stream began in mid-file.


def find_container_corruption(path: Path) -> str | None:
    """Read the packets of the video at `path`, and describe the first sign of lost data. None if there is none.

    No other thread may use PyAV meanwhile: changing its process-wide log level crashes a thread that is logging.
    """
    with _capture_log() as log_records, open_video(path) as (container, stream):
        timestamps = _TimestampCheck(container, stream)
        try:
            for packet in read_packets(container):
                if corruption := _pop_logged_corruption(log_records):
                    return corruption
                if packet.is_corrupt and packet.stream_index == stream.index:
                    return 'a packet is corrupt'
                timestamps.add_packet(packet)
        except av.FFmpegError as error:
            return f'a part of it cannot be read ({error.strerror})'
        return _pop_logged_corruption(log_records) or timestamps.find_corruption()


@contextmanager
def _capture_log() -> Iterator[LogRecords]:
    previous_level = av.logging.get_level()
    previous_skip_repeated = av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.DEBUG)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log_records:
            yield log_records
    finally:
        av.logging.set_level(previous_level)
        av.logging.set_skip_repeated(previous_skip_repeated)


def _pop_logged_corruption(log_records: LogRecords) -> str | None:
    """Empty `log_records`. Parsers and probing decoders also log errors about intact files, which do not count."""
    messages = [
        message.strip()
        for level, name, message in log_records
        if (level <= av.logging.ERROR and name in ERROR_LOGGING_DEMUXERS) or message.startswith(CORRUPTION_MESSAGES)
    ]
    log_records.clear()
    return f"FFmpeg reports '{messages[0]}'" if messages else None


class _TimestampCheck:
    """Compares the packets of `container` with the length and the frame rate that it declares for `stream`."""

    def __init__(self, container: InputContainer, stream: av.VideoStream):
        self._container = container
        self._stream = stream
        is_mpeg_video = stream.codec_context.name in ('mpeg1video', 'mpeg2video')
        self._has_constant_rate = is_mpeg_video and container.format.name == 'mpeg'
        self._uses_pts = has_pts(container) and not self._has_constant_rate  # only the dts has a constant step
        self._end_time = Fraction(0)  # in seconds, over all streams
        self._packet_count = 0
        self._last_timestamp = stream.start_time or 0
        self._max_step = 1

    def add_packet(self, packet: Any) -> None:
        duration = packet.duration or 0
        self._end_time = max(self._end_time, ((packet.pts or 0) + duration) * to_fraction(packet.time_base))
        if packet.stream_index != self._stream.index:
            return
        self._packet_count += 1
        timestamp = packet.pts if self._uses_pts else packet.dts
        if timestamp is not None:
            self._max_step = max(self._max_step, timestamp - self._last_timestamp, duration)
            self._last_timestamp = max(self._last_timestamp, timestamp)

    def find_corruption(self) -> str | None:
        stream = self._stream
        format_name = self._container.format.name
        frame_duration = get_frame_duration(stream)
        max_gap = self._max_step * to_fraction(stream.time_base)
        if self._has_constant_rate and max_gap > MAX_MPEG_FRAME_GAP * frame_duration:
            return f'its timestamps have a gap of {float(max_gap):.2f} s'

        file_seconds = (self._container.duration or 0) / av.time_base
        if format_name in DURATION_DEMUXERS and self._end_time + frame_duration + DURATION_TOLERANCE < file_seconds:
            return f'it ends after {float(self._end_time):.1f} of the {file_seconds:.1f} s that it declares'

        # FFmpeg scales the duration of a truncated AVI file to its size. Its frame count is in units of the time base.
        stream_duration = stream.frames if format_name == 'avi' else stream.duration or 0
        ends_early = self._last_timestamp + self._max_step < (stream.start_time or 0) + stream_duration
        # The count alone is no proof, since it includes frames that an MP4 edit list cuts or an AVI file repeats.
        if ends_early and self._packet_count < stream.frames:
            return f'it holds {self._packet_count:,} of the {stream.frames:,} frames that it declares'
        return None
