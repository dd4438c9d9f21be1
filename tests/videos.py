"""Write and read small videos for tests."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np


def make_frames(frame_count, width=64, height=48):
    """Return BGR frames of a random texture of 8x8 blocks that moves by one pixel per frame."""
    blocks = np.random.default_rng(0).integers(0, 256, (height // 8 + 1, (width + frame_count) // 8 + 1, 3), np.uint8)
    texture = blocks.repeat(8, 0).repeat(8, 1)
    return [texture[:height, index : index + width].copy() for index in range(frame_count)]


def write_video(path, frames, codec='h264', rate=30, pix_fmt='yuv420p', times_ms=None, **options):
    """Encode `frames`, which are BGR or 16-bit gray arrays. `options` go to the encoder and the muxer."""
    with av.open(str(path), 'w', options=options) as container:
        container.metadata['title'] = 'clip'
        stream = container.add_stream(codec, rate)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pix_fmt
        encoder.gop_size = 10
        encoder.thread_count = 1
        encoder.time_base = Fraction(1, 1000) if times_ms else 1 / Fraction(rate)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format='bgr24' if pixels.ndim == 3 else 'gray16le')
            frame.pts = times_ms[index] if times_ms else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def read_video(path):
    """Return the times in seconds and the BGR frames, as OpenCV decodes them."""
    capture = cv2.VideoCapture(str(path))
    times = []
    frames = []
    while capture.grab():
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        frames.append(capture.retrieve()[1])
    return times, frames
