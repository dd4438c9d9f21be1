from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, JpegImagePlugin

from ga_plugin.datasets.splits import fingerprints
from tests.generated_images import draw_random_image


def flip_bits(hashes, bit_count, rng):
    masks = rng.random((len(hashes), 256)).argsort(axis=1) < bit_count
    return hashes ^ np.packbits(masks, axis=1)


def test_the_search_finds_exactly_the_inserted_pairs():
    rng = np.random.default_rng(0)
    hashes = rng.integers(0, 256, (1000, 32), np.uint8)
    hashes = np.concatenate([hashes, flip_bits(hashes[:100], 32, rng), flip_bits(hashes[100:200], 33, rng)])
    pairs = fingerprints.find_close_hashes(hashes, np.arange(1200) < 1000)
    assert pairs.tolist() == [[index, 1000 + index] for index in range(100)]


@pytest.mark.parametrize('hash_count', [500, 4000])
def test_the_comparison_count_is_linear_even_if_all_hashes_are_close(hash_count, monkeypatch):
    comparison_counts = []
    compute_distances = fingerprints.compute_hash_distances

    def count_comparisons(first, second):
        comparison_counts.append(len(first))
        return compute_distances(first, second)

    monkeypatch.setattr(fingerprints, 'compute_hash_distances', count_comparisons)
    hashes = flip_bits(np.zeros((hash_count, 32), np.uint8), 8, np.random.default_rng(0))
    pairs = fingerprints.find_close_hashes(hashes, np.ones(hash_count, bool))
    assert len(np.unique(pairs)) == hash_count
    assert sum(comparison_counts) < 100 * hash_count


@pytest.mark.parametrize(('size', 'decoded_size'), [((640, 427), (160, 107)), ((1001, 521), (126, 66))])
def test_a_jpeg_is_decoded_at_reduced_size_and_keeps_its_hash(size, decoded_size, seed, monkeypatch):
    """Stored split manifests hold the hashes of fully decoded images."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_random_image(seed).resize(size, Image.Resampling.BICUBIC).save('a.jpg', exif=exif)
    Image.open('a.jpg').save('a.png', exif=exif)
    decoded_sizes = set()
    load_image = JpegImagePlugin.JpegImageFile.load

    def record_size(image):
        decoded_sizes.add(image.size)
        return load_image(image)

    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, 'load', record_size)
    reduced, full = fingerprints.compute_fingerprints(['a.jpg', 'a.png'])
    assert decoded_sizes == {decoded_size}
    assert fingerprints.compute_hash_distances(reduced.hashes, full.hashes).max() <= 8


def test_only_new_and_modified_files_are_decoded_again(monkeypatch):
    read_thumbnail = Mock(wraps=fingerprints.read_thumbnail)
    monkeypatch.setattr(fingerprints, 'read_thumbnail', read_thumbnail)

    def list_decoded_names(*paths):
        read_thumbnail.reset_mock()
        results = fingerprints.compute_fingerprints(paths)
        names = sorted(Path(call.args[0]).name for call in read_thumbnail.call_args_list)
        np.testing.assert_equal(results, [fingerprints._compute_fingerprint(path) for path in paths])
        return names

    Path('sub').mkdir()
    for seed, path in enumerate(['a.png', 'b.jpg', 'sub/a.png']):
        draw_random_image(seed).save(path)
    assert list_decoded_names('a.png', 'sub/a.png', 'a.png') == ['a.png', 'a.png']
    assert list_decoded_names('b.jpg') == ['b.jpg']
    assert list_decoded_names('sub/a.png', 'b.jpg', 'a.png') == []
    draw_random_image(9).save('b.jpg')
    assert list_decoded_names('a.png', 'b.jpg') == ['b.jpg']
    for entry_path in Path('cache/fingerprints').iterdir():
        entry_path.write_bytes(entry_path.read_bytes()[:-1])
    assert list_decoded_names('a.png', 'b.jpg') == ['a.png', 'b.jpg']


@pytest.mark.parametrize('hot_value', [60000, 65535])
def test_a_hot_pixel_does_not_make_low_contrast_16bit_images_similar(hot_value):
    paths = [f'{index}.png' for index in range(6)]
    for path, seed in zip(paths, [0, 1, 2, 3, 4, 0], strict=True):
        pixels = 1030 + np.asarray(draw_random_image(seed).convert('L').resize((128, 128)), np.uint16) // 2
        pixels[40, 50] = hot_value
        cv2.imwrite(path, pixels)
    pairs, _ = fingerprints.find_similar_pairs(fingerprints.compute_fingerprints(paths))
    assert {frozenset(pair) for pair in pairs.tolist()} == {frozenset([0, 5])}
