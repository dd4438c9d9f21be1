import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageFile, ImageOps

from ga_plugin.datasets.io.images import inspect_image, load_pixels, read_image
from ga_plugin.datasets.transforms.load_image import LoadImageFromFile
from ga_plugin.errors import InputError

BLOCKS = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3).repeat(16, 0).repeat(16, 1) * 50).convert('RGB')
RGB = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
BGR = RGB[..., ::-1]
INK_ALPHA = np.array([[0, 51, 255]], np.uint8)


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def append_png_chunk(path, chunk_type, content):
    """Insert a chunk between the pixel data and the 12-byte IEND chunk."""
    data = Path(path).read_bytes()
    checksum = zlib.crc32(chunk_type + content)
    chunk = struct.pack('>I', len(content)) + chunk_type + content + struct.pack('>I', checksum)
    Path(path).write_bytes(data[:-12] + chunk + data[-12:])


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize('name', ['a.jpg', 'a.png', 'a.tif', 'palette.tif', 'a.webp', 'a.avif', 'xmp.jpg'])
def test_every_orientation_is_applied_as_pillow_does(name, orientation):
    image = BLOCKS.quantize() if 'palette' in name else BLOCKS
    if 'xmp' in name:
        image.save(name, xmp=f'<x tiff:Orientation="{orientation}"/>'.encode())
    else:
        image.save(name, exif=build_exif(orientation))
    with open(name, 'rb') as file:
        expected = ImageOps.exif_transpose(Image.open(file)).convert('RGB')
    pixels = read_image(name)
    size = inspect_image(name)
    assert (size.width, size.height) == expected.size == ((32, 48) if orientation > 4 else (48, 32))
    assert np.abs(pixels[..., 0].astype(int) - np.asarray(expected)[..., 0]).mean() < 3
    assert np.array_equal(LoadImageFromFile()(dict(img_path=name))['img'], pixels)
    with open(name, 'rb') as file:
        assert np.array_equal(load_pixels(Image.open(file)), pixels)


@pytest.mark.parametrize('stored', [BGR, BGR.astype(np.uint16) * 257], ids=['uint8', 'uint16'])
def test_a_png_orientation_after_the_pixel_data_is_applied(stored):
    cv2.imwrite('a.png', stored)
    append_png_chunk('a.png', b'eXIf', build_exif(6).tobytes().removeprefix(b'Exif\0\0'))
    assert inspect_image('a.png').width == 32
    assert np.array_equal(read_image('a.png'), np.rot90(BGR, -1))


@pytest.mark.parametrize('mode', ['RGB', 'L'])
@pytest.mark.parametrize('suffix', ['bmp', 'jp2', 'jpg', 'png', 'ppm', 'tif', 'webp'])
def test_8bit_pixels_equal_those_of_opencv_with_any_intensity_range(suffix, mode):
    name = f'a.{suffix}'
    Image.fromarray(RGB).convert(mode).save(name)
    assert np.array_equal(read_image(name, (100, 200)), cv2.imread(name))


@pytest.mark.parametrize('channel_count', [1, 3])
@pytest.mark.parametrize(
    ('stored', 'expected'), [([100, 250], [100, 250]), ([160, 4000], [10, 250]), ([2570, 65535], [10, 255])]
)
def test_without_a_range_16bit_pixels_are_scaled_by_their_bit_depth(stored, expected, channel_count):
    cv2.imwrite('a.png', np.array(stored, np.uint16).reshape(1, 2, 1).repeat(channel_count, 2))
    assert read_image('a.png')[0, :, 0].tolist() == expected


@pytest.mark.parametrize('channel_count', [1, 3])
@pytest.mark.parametrize('suffix', ['png', 'tif', 'pnm'])
def test_a_range_maps_16bit_pixels_regardless_of_a_hot_pixel(suffix, channel_count):
    name = f'a.{suffix}'
    stored = (7800 + 2 * BGR.astype(np.uint16))[..., :channel_count].copy()
    expected = BGR[..., :channel_count].repeat(3 // channel_count, 2)
    stored[0, :2] = [[65535], [0]]
    expected[0, :2] = [[255], [0]]
    cv2.imwrite(name, stored)
    intensity_range = 7800, 7800 + 2 * 255
    assert np.array_equal(LoadImageFromFile(intensity_range=intensity_range)(dict(img_path=name))['img'], expected)
    assert np.array_equal(load_pixels(stored.repeat(3 // channel_count, 2), intensity_range), expected)
    assert np.array_equal(load_pixels(Image.open(name), intensity_range), expected)


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ('band_count', 'options'),
    [
        (4, dict(photometric='rgb', extrasamples=['unassalpha'])),
        (4, dict(photometric='rgb', extrasamples=['unassalpha'], compression='lzw', planarconfig='separate')),
        (3, dict(photometric='rgb', planarconfig='separate', byteorder='>')),
        (3, dict(photometric='minisblack', planarconfig='contig')),
        (6, dict(photometric='minisblack', planarconfig='separate', tile=(16, 16), bigtiff=True)),
    ],
)
def test_the_first_three_tiff_bands_are_rgb(band_count, options, dtype):
    bands = np.dstack([RGB, RGB // 8])[..., :band_count].astype(dtype) * (np.iinfo(dtype).max // 255)
    if options.get('planarconfig') == 'separate':
        bands = bands.transpose(2, 0, 1)
    tifffile.imwrite('a.tif', bands, **options)
    assert inspect_image('a.tif').width == 48
    assert np.array_equal(read_image('a.tif'), BGR)


def test_the_fourth_band_of_a_tiff_is_ignored_in_a_pil_image_too():
    Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save('a.tif')
    assert np.array_equal(load_pixels(Image.open('a.tif')), BGR)


def test_an_8bit_min_is_white_tiff_is_inverted():
    tifffile.imwrite('a.tif', np.array([[0, 55]], np.uint8), photometric='miniswhite')
    assert read_image('a.tif')[0, :, 0].tolist() == [255, 200]


@pytest.mark.parametrize('name', ['a.tif', 'a.jpg'])
def test_cmyk_is_converted(name):
    Image.new('CMYK', (16, 16), (0, 255, 155, 0)).save(name, quality=100 if 'jpg' in name else None)
    assert read_image(name)[8, 8].tolist() == [100, 0, 255]


@pytest.mark.parametrize(
    ('name', 'mode'),
    [('a.png', 'RGBA'), ('a.png', 'LA'), ('a.jp2', 'LA'), ('a.png', 'P'), ('a.webp', 'RGBA'), ('a.tif', 'LA')],
)
@pytest.mark.parametrize(('foreground', 'expected'), [(0, [255, 204, 0]), (255, [0, 51, 255])])
def test_content_on_a_transparent_background_stays_visible(name, mode, foreground, expected):
    if mode == 'P':
        image = Image.frombytes('P', (3, 1), bytes([0, 1, 2]))
        image.putpalette([foreground] * 9)
        image.save(name, transparency=INK_ALPHA.tobytes())
    else:
        image = Image.new(mode, (3, 1), (foreground,) * len(mode))
        image.putalpha(Image.fromarray(INK_ALPHA))
        image.save(name, lossless=True)
    assert read_image(name)[0].T.tolist() == [expected] * 3
    assert np.array_equal(load_pixels(Image.open(name)), read_image(name))


def test_a_16bit_png_is_composited_after_its_range_is_applied():
    bands = np.full((1, 3, 4), 1000, np.uint16)
    bands[..., 3] = INK_ALPHA.astype(np.uint16) * 257
    cv2.imwrite('a.png', bands)
    assert read_image('a.png', (1000, 2000))[0, :, 0].tolist() == [255, 204, 0]


def test_an_alpha_channel_of_zeros_is_ignored():
    Image.fromarray(np.dstack([RGB, np.zeros_like(RGB[..., 0])])).save('a.png')
    assert np.array_equal(read_image('a.png'), BGR)


def test_an_image_that_is_exported_in_strips_keeps_its_pixels(monkeypatch):
    monkeypatch.setattr('ga_plugin.datasets.io.image_decoders.STRIP_PIXELS', 5 * 48)
    assert np.array_equal(load_pixels(Image.fromarray(RGB)), BGR)


@pytest.mark.parametrize(
    ('dtype', 'shape', 'message'),
    [(np.float32, (8, 8, 3), 'floating-point'), (np.float64, (8, 8), 'floating-point'), (np.int16, (8, 8), 'int16')],
)
def test_an_unsupported_dtype_is_reported(dtype, shape, message):
    tifffile.imwrite('a.tif', np.ones(shape, dtype), photometric='rgb' if len(shape) == 3 else 'minisblack')
    with pytest.raises(InputError, match=f"'a.tif' has .*{message}"):
        inspect_image('a.tif')


def test_a_tiff_may_have_a_thumbnail_but_no_second_page():
    BLOCKS.save('a.tif', save_all=True, append_images=[BLOCKS.reduce(4)])
    assert read_image('a.tif').shape == (32, 48, 3)
    BLOCKS.save('a.tif', save_all=True, append_images=[BLOCKS])
    with pytest.raises(InputError, match='page_count=2'):
        read_image('a.tif')


@pytest.mark.parametrize('fraction', [0, 0.001, 0.01, 0.5, 0.9])
@pytest.mark.parametrize('name', ['a.bmp', 'a.jp2', 'a.jpg', 'a.png', 'a.ppm', 'a.tif', 'a.webp', '16.png', '16.tif'])
def test_a_truncated_file_is_rejected(name, fraction):
    if name.startswith('16'):
        cv2.imwrite(name, BGR.astype(np.uint16) * 257)
    else:
        Image.fromarray(RGB).save(name)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(fraction * len(data))])
    for function in (inspect_image, read_image):
        with pytest.raises(InputError, match=name):
            function(name)


@pytest.mark.parametrize('name', ['a.jpg', 'a.png'])
def test_inspection_does_not_decode_an_intact_jpeg_or_png(name, monkeypatch):
    BLOCKS.save(name)
    monkeypatch.setattr(ImageFile.ImageFile, 'load', lambda _: pytest.fail('the pixels were decoded'))
    assert inspect_image(name).width == 48


@pytest.mark.parametrize('name', ['a.png', 'a.tif'])
def test_the_pixel_limit_of_pillow_is_neither_applied_nor_changed(name, monkeypatch):
    BLOCKS.quantize().save(name)
    monkeypatch.setattr(Image, 'MAX_IMAGE_PIXELS', 10)
    assert read_image(name).shape == (32, 48, 3)
    assert Image.MAX_IMAGE_PIXELS == 10
