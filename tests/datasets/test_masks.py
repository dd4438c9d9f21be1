import numpy as np
from pycocotools import mask as rle

from ga_plugin.datasets.masks import CroppedMask


def test_rle_and_union_of_cropped_masks_equal_those_of_the_bitmasks(seed):
    rng = np.random.default_rng(seed)
    masks = rng.random((40, 6, 5)) < rng.random((40, 1, 1)) ** 3 * 1.5
    for mask, other in zip(masks, masks[::-1], strict=True):
        expected = rle.encode(np.asfortranarray(mask, np.uint8))['counts'].decode()
        assert CroppedMask.from_bitmask(mask).to_rle(mask.shape) == dict(size=[6, 5], counts=expected)
        assert (
            CroppedMask.union([CroppedMask.from_bitmask(mask), CroppedMask.from_bitmask(other)]).to_bitmask(mask.shape)
            == mask | other
        ).all()
