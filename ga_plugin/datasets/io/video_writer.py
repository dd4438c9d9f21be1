"""Encode a video that browsers play, with PyAV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from ga_plugin.datasets.io.video_reader import VideoFrame
from ga_plugin.datasets.io.video_timing import TIME_RESOLUTION
from ga_plugin.errors import InputError
from ga_plugin.utils.files import replace_atomically
from ga_plugin.utils.output_paths import IMAGE_MARKER

# Without B-frames, the decoding order is the display order, so each frame keeps its own duration in the MP4 index.
ENCODER_OPTIONS = {
    'preset': 'veryfast',
    'crf': '20',
    'bf': '0',
    'colorspace': 'bt709',
    'color_primaries': 'bt709',
    'color_trc': 'bt709',
    'color_range': 'tv',
}


class VideoWriter(ExitStack):
    """A context manager that writes H.264 in MP4 with 4:2:0 chroma, which browsers play, to `path`.

    The file is replaced only if at least one frame was written and the block ends without an exception.
    """

    def __init__(self, path: Path):
        super().__init__()
        self.path = path
        self._stream: av.VideoStream | None = None
        self._durations: dict[int | None, int] = {}  # in ticks, by pts, of the frames inside the encoder

    def write_frame(self, image: Image.Image, source: VideoFrame) -> None:
        """Append the RGB `image` with the timing of `source`. It is resized if the first frame had another size."""
        # 4:2:0 chroma needs even sides. Padding, unlike resizing, keeps the coordinates of the detections.
        padding = ((0, image.height % 2), (0, image.width % 2), (0, 0))
        frame = av.VideoFrame.from_ndarray(np.pad(np.asarray(image), padding, 'edge'), format='rgb24')
        if self._stream is None:
            self._stream = self.enter_context(self._open_stream(frame.width, frame.height, source))
        encoder = self._stream.codec_context
        frame = frame.reformat(
            encoder.width, encoder.height, 'yuv420p', dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        pts = int(source.time / TIME_RESOLUTION)
        self._durations[pts] = max(1, round(source.duration / TIME_RESOLUTION))
        frame.pts = pts
        frame.time_base = TIME_RESOLUTION
        self._encode_frame(self._stream, frame)

    @contextmanager
    def _open_stream(self, width: int, height: int, source: VideoFrame) -> Iterator[av.VideoStream]:
        with (
            replace_atomically(self.path) as partial_path,
            av.open(
                str(partial_path.absolute()), 'w', 'mp4', container_options={'movflags': '+faststart'}
            ) as container,
        ):
            container.metadata['comment'] = IMAGE_MARKER
            frame_rate = (1 / source.duration).limit_denominator(1001) or Fraction(1)  # a hint for the encoder
            stream = container.add_stream('h264', frame_rate, options=dict(ENCODER_OPTIONS))
            stream.time_base = TIME_RESOLUTION
            encoder = stream.codec_context
            encoder.width = width
            encoder.height = height
            encoder.pix_fmt = 'yuv420p'
            encoder.time_base = TIME_RESOLUTION
            encoder.sample_aspect_ratio = source.sample_aspect_ratio
            try:
                encoder.open()
            except av.FFmpegError as error:
                raise InputError(f"'{self.path}' cannot be encoded at {width}x{height}: {error.strerror}.") from error
            self._container: OutputContainer = container
            yield stream
            self._encode_frame(stream, None)

    def _encode_frame(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        """Encode `frame` and write the packets that are ready. None flushes the encoder."""
        for packet in stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)
