from pathlib import Path

import pytest
import torch

from ga_plugin.engine.feature_cache import FeatureCache
from ga_plugin.utils.cache_store import CacheStore, EntryType


def compute_features(image):
    """The matrix product depends on autocast."""
    return [(image @ image.mT).float(), image[:2, ::2, ::2].bfloat16()]


@pytest.fixture
def images():
    return torch.randn(6, 3, 32, 16)


def count_misses(images, backbone_digest='a'):
    """Read `images` through a new cache instance, and assert that each result equals the uncached one."""
    cache = FeatureCache(compute_features, backbone_digest, CacheStore(EntryType.FEATURES))
    for image in images:
        torch.testing.assert_close(list(cache(image)), compute_features(image), rtol=0, atol=0)
    return cache.miss_count


def test_the_key_covers_pixels_shape_and_weights(images):
    assert [count_misses(images), count_misses(images), count_misses(images, 'b')] == [6, 0, 6]
    assert count_misses(images.permute(0, 2, 3, 1).reshape(6, 16, 32, 3).permute(0, 3, 1, 2)) == 6
    images[0, 0, 0, 0] += 1e-3
    assert count_misses(images) == 1


def test_features_computed_under_autocast_are_not_served_outside_it(images):
    with torch.autocast('cpu', torch.bfloat16):
        assert [count_misses(images), count_misses(images)] == [6, 0]
    assert [count_misses(images), count_misses(images)] == [6, 0]


@pytest.mark.parametrize(
    'corrupt',
    [
        pytest.param(lambda content, other: content[:-5], id='truncated'),
        pytest.param(lambda content, other: b'', id='empty'),
        pytest.param(lambda content, other: content[:-500] + bytes(100) + content[-400:], id='zeroed values'),
        pytest.param(lambda content, other: other, id='content of another entry'),
    ],
)
def test_a_corrupt_entry_is_recomputed_and_replaced(images, corrupt):
    count_misses(images)
    path, other_path, *_ = Path('cache/features').iterdir()
    path.write_bytes(corrupt(path.read_bytes(), other_path.read_bytes()))
    assert [count_misses(images), count_misses(images)] == [1, 0]


def test_an_unwritable_cache_directory_gives_uncached_features(images):
    Path('cache').write_text('a file')
    assert [count_misses(images), count_misses(images)] == [6, 6]
