"""Decode image files at their own bit depth.

Pillow decodes 8-bit images. It reduces 16-bit color to 8 bits and cannot open most multi-band TIFFs, so tifffile
decodes TIFF bands, and OpenCV decodes the other formats that can hold 16 bits.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from ga_plugin.errors import InputError
from ga_plugin.utils.compat import disable_pillow_pixel_limit

# Above a 200-megapixel image and a 20,000x20,000 aerial tile. Decoded, it takes 1.5 GB.
MAX_PIXELS = 500_000_000
STRIP_PIXELS = 4_000_000  # Pillow copies an image several times to export it, so a large one is exported in strips
UNKNOWN_DEPTH_FORMATS = ('JPEG2000', 'PPM')  # Pillow does not report whether their color has 16 bits
JPEG_END_MARKER = b'\xff\xd9'
PNG_METADATA_CHUNKS = (b'eXIf', b'iTXt', b'tEXt', b'zTXt')  # those that can hold EXIF or XMP
PNG_CHUNK_HEADER_SIZE = 8
PNG_CHECKSUM_SIZE = 4
# What the libraries raise for a corrupt file. The errors of tifffile's codecs are RuntimeErrors.
DECODE_ERRORS = (
    ArithmeticError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    cv2.error,
    struct.error,
)


class Raster(NamedTuple):
    """Decoded pixels, before their orientation and transparency are applied."""

    color: NDArray[Any]  # [H, W] gray or [H, W, 3] BGR; uint8 or uint16
    alpha: NDArray[Any] | None  # [H, W], of the same dtype
    orientation: int  # the EXIF value


class Header(NamedTuple):
    """The stored size of an image, before its EXIF `orientation` is applied."""

    width: int
    height: int
    orientation: int


def decode_file(path: str | Path) -> Raster:
    """Decode the image at `path`. Raise `InputError` if it is unreadable, truncated or too large."""
    with _open_image(path) as (file, image):
        return _decode_raster(file, image, path)


def decode_preview(path: str | Path, side: int) -> Raster:
    """Like `decode_file`, but a JPEG of at least [2 * side, 2 * side] gives its luminance, resized to that.

    libjpeg then decodes it at 1/2, 1/4 or 1/8 of its size: the smallest that has `side` pixels in both dimensions.
    """
    with _open_image(path) as (file, image):
        if not isinstance(image, Image.Image) or min(image.size) < 2 * side:
            return _decode_raster(file, image, path)
        draft = image.draft('L', (side, side))
        if draft is None:  # not a JPEG
            return _decode_raster(file, image, path)
        _, content_box = draft  # excludes the padding of the last row and column
        preview = image.convert('L').resize((2 * side, 2 * side), Image.Resampling.BICUBIC, content_box)
        return Raster(np.asarray(preview), None, _get_orientation(image))


def decode_16bit_file(path: str | Path) -> Raster | None:
    """Decode the image at `path` if it has 16 bits. Otherwise return None, from its header where possible."""
    with _open_image(path) as (file, image):
        if not _may_have_16_bits(image):
            return None
        raster = _decode_raster(file, image, path)
    return raster if raster.color.dtype == np.uint16 else None


def read_header(path: str | Path) -> Header:
    """Return the header of a complete image file. An intact JPEG or PNG is not decoded; any other file is."""
    with _open_image(path) as (file, image):
        if isinstance(image, Image.Image) and _reaches_end_marker(file, image):
            return Header(*image.size, _get_orientation(image))
        raster = _decode_raster(file, image, path)
    height, width = raster.color.shape[:2]
    return Header(width, height, raster.orientation)


def decode_pil_image(image: Image.Image) -> Raster:
    """Return the pixels of a caller's PIL image. 16-bit color is read from its file, unless it is loaded already."""
    filename = getattr(image, 'filename', None)
    is_unloaded_file = filename and getattr(image, 'tile', None) and image.tell() == 0
    may_lose_bits = image.mode in ('RGB', 'RGBA') and (_may_have_16_bits(image) or _has_16bit_raw_mode(image))
    if is_unloaded_file and may_lose_bits:
        return decode_file(str(filename))
    try:
        return _decode_with_pillow(image, filename or 'PIL image')
    except OSError as error:
        raise InputError(f"'{filename or 'PIL image'}' cannot be read: {error}") from error


@contextmanager
def _open_image(path: str | Path) -> Iterator[tuple[IO[bytes], Image.Image | tifffile.TiffPage]]:
    """Yield the open file and its parsed header, and turn the libraries' errors into an `InputError`."""
    try:
        with open(path, 'rb') as file:
            image = _parse_header(file, path)
            width, height = image.size if isinstance(image, Image.Image) else (image.imagewidth, image.imagelength)
            if width * height > MAX_PIXELS:
                raise InputError(f"'{path}' is {width}x{height}, which exceeds the limit of {MAX_PIXELS:,} pixels")
            yield file, image
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"'{path}' is not an image") from error
    except DECODE_ERRORS as error:
        raise InputError(f"'{path}' cannot be read: {error}") from error


def _parse_header(file: IO[bytes], path: str | Path) -> Image.Image | tifffile.TiffPage:
    try:
        tiff = tifffile.TiffFile(file)
    except (tifffile.TiffFileError, struct.error):
        with disable_pillow_pixel_limit():
            return Image.open(file)
    if not tiff.pages:
        raise InputError(f"'{path}' is a truncated TIFF (page_count=0); expected one page per file")
    # Thumbnails and overviews are smaller than the first page, and a transparency mask is not a page of its own.
    areas = [page.imagewidth * page.imagelength for page in map(_as_page, tiff.pages) if not page.is_mask]
    page_count = sum(area >= areas[0] for area in areas)
    if page_count > 1:
        raise InputError(f"'{path}' is a multi-page TIFF (page_count={page_count}); expected one page per file")
    return tiff.pages.first


def _as_page(page: tifffile.TiffPage | tifffile.TiffFrame) -> tifffile.TiffPage:
    return page.keyframe or page.aspage()


def _decode_raster(file: IO[bytes], image: Image.Image | tifffile.TiffPage, path: str | Path) -> Raster:
    if not isinstance(image, Image.Image):
        return _decode_tiff(file, image, path)
    if _may_have_16_bits(image):
        return _decode_with_opencv(file, image, path)
    return _decode_with_pillow(image, path)


def _decode_with_pillow(image: Image.Image, path: str | Path) -> Raster:
    image.load()
    orientation = 1 if image.format == 'TIFF' else _get_orientation(image)  # `load` transposes a TIFF
    if image.mode.startswith(('I', 'F')):
        gray = np.asarray(image)
        if gray.dtype.kind != 'f' and gray.min() >= 0 and gray.max() < 2**16:
            gray = gray.astype(np.uint16)  # mode 'I' holds 16-bit files as int32
        _check_dtype(gray.dtype, path)
        return Raster(gray, None, orientation)

    has_alpha = image.mode in ('LA', 'La', 'PA', 'RGBA', 'RGBa') or 'transparency' in image.info
    mode = 'RGBA' if has_alpha else 'RGB'
    color = np.empty((image.height, image.width, 3), np.uint8)
    alpha = np.empty(color.shape[:2], np.uint8) if has_alpha else None
    row_count = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        bottom = min(top + row_count, image.height)
        strip = image if row_count >= image.height else image.crop((0, top, image.width, bottom))
        bands = np.asarray(strip if strip.mode == mode else strip.convert(mode))
        cv2.cvtColor(bands, cv2.COLOR_RGBA2BGR if has_alpha else cv2.COLOR_RGB2BGR, dst=color[top:bottom])
        if alpha is not None:
            alpha[top:bottom] = bands[..., 3]
    if image.format == 'TIFF' and not _is_uniform(color):
        alpha = None  # as in `_decode_tiff`
    return Raster(color, alpha, orientation)


def _decode_with_opencv(file: IO[bytes], image: Image.Image, path: str | Path) -> Raster:
    if image.format == 'PNG':
        _parse_trailing_chunks(file, image)
    orientation = _get_orientation(image)
    bands = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if bands is None:
        raise InputError(f"'{path}' cannot be read: its {image.format} data is truncated or corrupt")
    _check_dtype(bands.dtype, path)
    if bands.ndim == 2:
        return Raster(bands, None, orientation)
    return Raster(bands[..., :3], bands[..., 3] if bands.shape[2] == 4 else None, orientation)


def _decode_tiff(file: IO[bytes], page: tifffile.TiffPage, path: str | Path) -> Raster:
    """Read three or more bands as RGB, and one or two as gray."""
    data_end = max(offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True))
    if data_end > page.parent.filehandle.size:
        raise InputError(f"'{path}' is truncated: it has {page.parent.filehandle.size:,} bytes; expected {data_end:,}")
    if not _has_intensity_bands(page):
        with disable_pillow_pixel_limit():  # Pillow checks it again when it loads a TIFF
            return _decode_with_pillow(Image.open(file), path)
    _check_dtype(np.dtype(page.dtype), path)
    if page.imagedepth > 1:
        raise InputError(f"'{path}' is a TIFF volume (depth={page.imagedepth}); expected one image per file")

    bands = page.asarray()
    bands = np.moveaxis(bands, page.axes.index('S'), -1) if 'S' in page.axes else bands[..., None]
    bands <<= 8 * bands.itemsize - page.bitspersample  # packed samples, such as 12-bit ones, fill their dtype
    color_count = 3 if bands.shape[2] >= 3 else 1
    color = bands[..., 2::-1] if color_count == 3 else bands[..., 0]
    # 16-bit values stay as stored, as in Pillow and OpenCV: models without an intensity range were trained on those.
    if page.photometric == PHOTOMETRIC.MINISWHITE and color.dtype == np.uint8:
        color = ~color
    # Writers mark any fourth band as alpha, infrared included. So it is applied only if it alone holds the image.
    is_alpha = bands.shape[2] > color_count and page.extrasamples[-1:] != (EXTRASAMPLE.UNSPECIFIED,)
    alpha = bands[..., color_count] if is_alpha and _is_uniform(color) else None
    return Raster(color, alpha, int(page.tags.valueof('Orientation', 1)))


def _has_intensity_bands(page: tifffile.TiffPage) -> bool:
    """False for the TIFFs that need Pillow's color conversion: bilevel, palette, CMYK, YCbCr and Lab."""
    is_gray_or_rgb = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
    return is_gray_or_rgb and isinstance(page.bitspersample, int) and page.bitspersample >= 8


def _may_have_16_bits(image: Image.Image | tifffile.TiffPage) -> bool:
    if not isinstance(image, Image.Image):
        return _has_intensity_bands(image) and image.bitspersample > 8
    if image.format in UNKNOWN_DEPTH_FORMATS:
        return image.mode != 'LA'  # which OpenCV cannot decode
    return image.format == 'PNG' and _has_16bit_raw_mode(image)


def _has_16bit_raw_mode(image: Image.Image) -> bool:
    """Pillow reports the stored bit depth only in its decoder arguments, such as 'RGB;16B', and only until `load`."""
    return any(';16' in str(arguments) for *_, arguments in getattr(image, 'tile', None) or ())


def _reaches_end_marker(file: IO[bytes], image: Image.Image) -> bool:
    """Return whether a JPEG or PNG is complete, without decoding it. Other formats have no end marker.

    Pillow detects a truncated JPEG only by decoding it, which would delay each run on a large dataset by minutes.
    """
    if image.format in ('JPEG', 'MPO'):
        file.seek(-len(JPEG_END_MARKER), os.SEEK_END)
        return file.read() == JPEG_END_MARKER
    return image.format == 'PNG' and _parse_trailing_chunks(file, image)


def _parse_trailing_chunks(file: IO[bytes], image: Any) -> bool:
    """Add the metadata that follows a PNG's pixel data to `image.info`. Return whether the last chunk is present."""
    file_size = os.fstat(file.fileno()).st_size
    stream = PngImagePlugin.PngStream(file)
    _, _, data_offset, _ = image.tile[0]
    position = data_offset - PNG_CHUNK_HEADER_SIZE
    while position + PNG_CHUNK_HEADER_SIZE <= file_size:
        file.seek(position)
        chunk_type, start, length = stream.read()
        if chunk_type == b'IEND':
            image.info.update(stream.im_info)
            return True
        if chunk_type in PNG_METADATA_CHUNKS:
            stream.call(chunk_type, start, length)
        position = start + length + PNG_CHECKSUM_SIZE
    return False


def _get_orientation(image: Image.Image) -> int:
    """Read the EXIF or XMP orientation from the parsed metadata. The PNG class's `getexif` would decode the pixels."""
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _is_uniform(color: NDArray[Any]) -> bool:
    return bool((color == color[0, 0]).all())


def _check_dtype(dtype: np.dtype[Any], path: str | Path) -> None:
    if dtype not in (np.uint8, np.uint16):
        description = 'floating-point pixels' if dtype.kind == 'f' else 'pixels'
        raise InputError(f"'{path}' has {description} of dtype {dtype}; expected uint8 or uint16")
