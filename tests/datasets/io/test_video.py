import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from ga_plugin.datasets.io.animation import AnimationReader, is_animation
from ga_plugin.datasets.io.video_reader import VideoFrame, VideoReader
from ga_plugin.datasets.io.video_writer import VideoWriter
from ga_plugin.errors import InputError
from tests.videos import make_frames, read_video, write_video

FRAME_COUNT = 60
ENCODINGS = {
    'h264.mp4': dict(movflags='faststart'),
    'h264.mkv': dict(cluster_time_limit='300'),
    'h264.ts': {},
    'h264.flv': {},
    'h264.avi': {},
    'mpeg4.avi': dict(codec='mpeg4'),
    'mjpeg.avi': dict(codec='mjpeg', pix_fmt='yuvj420p'),
    'h263.3gp': dict(codec='h263', movflags='faststart'),
    'mpeg2.mpg': dict(codec='mpeg2video'),
    'wmv2.wmv': dict(codec='wmv2'),
    'vp8.webm': dict(codec='libvpx', deadline='realtime', cluster_time_limit='300'),
}


def get_times(frames):
    return [float(frame.time) for frame in frames]


def read_corrupt_file(reader):
    frames = []
    with pytest.raises(InputError, match='is corrupt') as error:
        frames.extend(reader)
    assert f'{len(frames)} frames were decoded' in str(error.value)
    return frames


def transcode_video(path):
    with VideoWriter(Path('drawn.mp4')) as writer:
        for frame in VideoReader(path):
            writer.write_frame(Image.fromarray(frame.image[..., ::-1]), frame)
    return read_video('drawn.mp4')


@pytest.mark.parametrize('name', ENCODINGS)
def test_corruption_is_reported_and_the_frames_after_it_are_decoded(name):
    path = write_video(name, make_frames(FRAME_COUNT, 176, 144), **ENCODINGS[name])
    assert get_times(VideoReader(path)) == pytest.approx(np.arange(FRAME_COUNT) / 30, abs=0.002)

    content = path.read_bytes()
    start = len(content) // 3
    path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
    frames = read_corrupt_file(VideoReader(path))
    assert len(frames) > FRAME_COUNT / 2
    assert float(frames[-1].time) == pytest.approx((FRAME_COUNT - 1) / 30, abs=0.002)


@pytest.mark.parametrize('name', ['h264.mp4', 'h264.mkv', 'h264.flv', 'mjpeg.avi'])
def test_truncation_between_two_packets_is_reported(name):
    path = write_video(name, make_frames(40), **ENCODINGS[name])
    with av.open(str(path)) as container:
        offsets = [packet.pos for packet in container.demux()]
    header_size = 8 if name.endswith('.avi') else 0
    path.write_bytes(path.read_bytes()[: offsets[10] - header_size])
    assert len(read_corrupt_file(VideoReader(path))) == 10


def test_missing_and_restarting_timestamps_continue_at_the_frame_rate():
    raw_path = write_video('raw.h264', make_frames(10))
    joined_path = write_video('joined.ts', make_frames(16))
    joined_path.write_bytes(joined_path.read_bytes() * 2)
    assert get_times(VideoReader(raw_path)) == pytest.approx(np.arange(10) / 30)
    frames = read_corrupt_file(VideoReader(joined_path))  # its continuity counter restarts too
    assert get_times(frames) == pytest.approx(np.arange(32) / 30)


def test_metadata_in_a_legacy_encoding_is_accepted():
    path = write_video('clip.avi', make_frames(2), 'mpeg4')
    path.write_bytes(path.read_bytes().replace(b'clip', b'caf\xe9'))
    assert len(list(VideoReader(path))) == 2


@pytest.mark.parametrize('rate', [Fraction(119947, 1000), Fraction(30000, 1001), Fraction(1, 60), 1000])
def test_the_frame_rate_is_kept(rate):
    times, _ = transcode_video(write_video('clip.avi', make_frames(4), 'ffv1', rate))
    assert times == pytest.approx(np.arange(4) / float(rate), abs=1e-5)
    with av.open('drawn.mp4') as container:
        assert container.duration / av.time_base == pytest.approx(4 / rate, abs=1e-3)


@pytest.mark.parametrize(('width', 'height'), [(65, 47), (1, 1)])
def test_an_odd_frame_size_is_padded_and_the_colors_are_kept(width, height):
    frame = np.full((height, width, 3), (30, 200, 120), np.uint8)
    _, (drawn_frame,) = transcode_video(write_video('clip.mkv', [frame], 'ffv1', pix_fmt='bgr0'))
    assert drawn_frame.shape == (height + 1, width + 1, 3)
    (decoded_frame,) = VideoReader(Path('drawn.mp4'))
    np.testing.assert_allclose(decoded_frame.image[:height, :width], frame, atol=4)


def test_a_later_frame_size_is_resized_and_the_aspect_ratio_is_kept():
    with VideoWriter(Path('drawn.mp4')) as writer:
        for index, size in enumerate([(64, 48), (32, 24)]):
            image = Image.new('RGB', size)
            writer.write_frame(image, VideoFrame(image, Fraction(index), Fraction(1), Fraction(4, 3)))
    frames = VideoReader(Path('drawn.mp4'))
    assert [(frame.image.shape, frame.sample_aspect_ratio) for frame in frames] == [((48, 64, 3), Fraction(4, 3))] * 2


@pytest.mark.parametrize(
    ('matrix', 'transpose_method'),
    [
        ((0, 1, -1, 0), Image.Transpose.ROTATE_270),  # a phone's portrait video
        ((0, -1, 1, 0), Image.Transpose.ROTATE_90),
        ((-1, 0, 0, -1), Image.Transpose.ROTATE_180),
        ((-1, 0, 0, 1), Image.Transpose.FLIP_LEFT_RIGHT),
        ((0, 1, 1, 0), Image.Transpose.TRANSPOSE),
    ],
)
def test_the_display_matrix_is_applied(matrix, transpose_method):
    frames = make_frames(2)
    path = write_video('clip.mov', frames, 'png', pix_fmt='rgb24')
    content = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into('>5i', content, content.rindex(b'tkhd') + 44, a, b, 0, c, d)
    path.write_bytes(content)
    for frame, stored_pixels in zip(VideoReader(path), frames, strict=True):
        assert np.array_equal(frame.image, Image.fromarray(stored_pixels).transpose(transpose_method))


def test_16_bit_gray_frames_keep_their_values():
    pixels = np.arange(7900, 7900 + 16 * 16, dtype=np.uint16).reshape(16, 16)
    (frame,) = VideoReader(write_video('thermal.mkv', [pixels], 'ffv1', pix_fmt='gray16le'))
    assert np.array_equal(frame.image, pixels)


@pytest.mark.parametrize('suffix', ['.gif', '.png', '.webp'])
def test_an_animation_keeps_its_frame_durations(suffix):
    path = Path(f'clip{suffix}')
    first_image, *other_images = map(Image.fromarray, make_frames(4))
    first_image.save(path)
    assert not is_animation(path)
    first_image.save(path, save_all=True, append_images=other_images, duration=[50, 200, 300, 400])
    assert is_animation(path)
    frames = list(AnimationReader(path))
    assert get_times(frames) == [0, 0.05, 0.25, 0.55]
    assert frames[-1].duration == Fraction(2, 5)


@pytest.mark.parametrize('suffix', ['.gif', '.png'])
def test_a_truncated_animation_is_reported_after_its_complete_frames(suffix):
    path = Path(f'clip{suffix}')
    first_image, *other_images = map(Image.fromarray, make_frames(4))
    first_image.save(path, save_all=True, append_images=other_images)
    path.write_bytes(path.read_bytes()[:-100])
    assert get_times(read_corrupt_file(AnimationReader(path))) == [0, 0.1, 0.2]
