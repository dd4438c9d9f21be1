"""The transform that loads an image or a tile."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile as MMCVLoadImageFromFile

from ga_plugin.datasets.io.images import read_image
from ga_plugin.datasets.io.intensity import parse_intensity_range
from ga_plugin.datasets.tiling import TileLoader
from ga_plugin.registry import TRANSFORMS
from ga_plugin.utils.cache_store import DEFAULT_LIMIT_GB
from ga_plugin.utils.setting_types import NonNegativeFloat


@TRANSFORMS.register_module()
class LoadImageFromFile(MMCVLoadImageFromFile):
    """Load the same pixels as `predict`. mmcv's transform shows 12-bit data as black, and ignores XMP.

    Args:
        intensity_range: The 16-bit values (low, high) that map to 0 and 255. `train` fits and sets it.
        cache_limit_gb: The size limit of the cache that holds the tiles of a dataset with a `tile_size`.
    """

    def __init__(
        self,
        *args: Any,
        intensity_range: Sequence[int] | None = None,
        cache_limit_gb: NonNegativeFloat = DEFAULT_LIMIT_GB,
        **kwargs: Any,
    ):
        super().__init__(*args, **kwargs)
        self.intensity_range = parse_intensity_range(intensity_range)
        self._tile_loader = TileLoader(cache_limit_gb)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Add 'img', [H, W, 3] BGR, and its 'img_shape' and 'ori_shape' to `results`."""
        decode_source = partial(read_image, results['img_path'], self.intensity_range)
        if 'tile' in results:
            pixels = self._tile_loader.load(results['tile'], decode_source, decoder_key=repr(self.intensity_range))
        else:
            pixels = decode_source()
        shapes = dict.fromkeys(('img_shape', 'ori_shape'), pixels.shape[:2])
        return {**results, **shapes, 'img': pixels.astype(np.float32) if self.to_float32 else pixels}
