from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from pycocotools import mask as rle

from ga_plugin.apis.cache import report_cache
from ga_plugin.datasets.masks import CroppedMask
from ga_plugin.datasets.tiling import TileLoader, build_tile_records
from ga_plugin.datasets.transforms.load_image import LoadImageFromFile


def test_boxes_masks_and_pixels_stay_aligned_and_empty_tiles_are_subsampled():
    pixels = np.zeros((100, 1000, 3), np.uint8)
    pixels[20:40, 60:110] = 255
    cv2.imwrite('wide.png', pixels)
    box = dict(bbox=[60, 20, 110, 40], bbox_label=2, ignore_flag=0)
    masks = [[60, 20, 110, 20, 110, 40, 60, 40]], CroppedMask.from_bitmask(pixels[..., 0]).to_rle((100, 1000))
    image = dict(img_path='wide.png', width=1000, height=100, instances=[{**box, 'mask': mask} for mask in masks])
    tiles = build_tile_records(image, 100)
    # Tiles start at 0, 75 and so on. The third is the first coarse window, at a third of the size.
    expected = [[60, 20, 100, 40], [0, 20, 35, 40], [20, 20 * 0.33, 110 / 3, 40 * 0.33]]
    np.testing.assert_allclose([tile['instances'][0]['bbox'] for tile in tiles[:3]], expected)
    assert [len(tile['instances']) for tile in tiles] == [2, 2, 2, 0, 0, 0]
    for tile in tiles[:2]:
        polygon, runs = (instance['mask'] for instance in tile['instances'])
        foreground_mask = LoadImageFromFile()(tile)['img'][..., 0] > 0
        assert (rle.decode(runs) == foreground_mask).all()
        assert (rle.decode(rle.frPyObjects(polygon, 100, 100))[..., 0] == foreground_mask).all()


def test_a_mostly_cropped_box_is_ignored_and_a_small_image_is_not_tiled():
    cv2.imwrite('a.png', np.zeros((100, 175, 3), np.uint8))
    boxes = [dict(bbox=corners, bbox_label=0, ignore_flag=0) for corners in ([90, 0, 130, 9], [5, 5, 9, 9])]
    image = dict(img_path='a.png', width=175, height=100, instances=boxes)
    assert [box['ignore_flag'] for box in build_tile_records(image, 100)[0]['instances']] == [1, 0]
    assert build_tile_records(image, 175) == [image]


@pytest.fixture
def decode_source():
    pixels = np.random.default_rng(0).integers(256, size=(100, 250, 3), dtype=np.uint8)
    cv2.imwrite('noise.png', pixels)
    return Mock(return_value=pixels)


@pytest.fixture
def tiles(decode_source):
    """The three tiles that start at x = 0, 75 and 150. Each takes about 30 kB as PNG."""
    instances = [dict(bbox=[x, 10, x + 10, 20], bbox_label=0, ignore_flag=0) for x in (10, 120, 230)]
    records = build_tile_records(dict(img_path='noise.png', width=250, height=100, instances=instances), 100)
    return [record['tile'] for record in records[:3]]


def assert_tiles_equal_crops(loader, tiles, decode_source, decoder_key=''):
    for tile, x in zip(tiles, (0, 75, 150), strict=True):
        expected = decode_source.return_value[:, x : x + 100]
        np.testing.assert_array_equal(loader.load(tile, decode_source, decoder_key), expected)


def test_the_source_is_decoded_once_per_decoder_key(tiles, decode_source):
    for decoder_key, expected_count in (('a', 1), ('a', 1), ('b', 2)):
        assert_tiles_equal_crops(TileLoader(), tiles, decode_source, decoder_key)
        assert decode_source.call_count == expected_count


@pytest.mark.parametrize(('limit_bytes', 'expected_count'), [(0, 0), (40_000, 1)])
def test_tiles_past_the_limit_are_loaded_but_not_stored(tiles, decode_source, limit_bytes, expected_count):
    assert_tiles_equal_crops(TileLoader(limit_bytes / 1e9), tiles, decode_source)
    assert len(list(Path('cache/tiles').glob('*'))) == expected_count


def test_corrupt_and_cleared_tiles_are_cut_again(tiles, decode_source):
    loader = TileLoader()
    assert_tiles_equal_crops(loader, tiles, decode_source)
    for path in Path('cache/tiles').iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert_tiles_equal_crops(loader, tiles, decode_source)
    decode_source.reset_mock()
    assert_tiles_equal_crops(loader, tiles, decode_source)
    assert decode_source.call_count == 0
    report_cache(clear=True)
    assert_tiles_equal_crops(loader, tiles, decode_source)
    assert decode_source.call_count == 1
