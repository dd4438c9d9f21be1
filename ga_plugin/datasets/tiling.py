"""Split large annotated images into the tiles that tiled inference uses."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from ga_plugin import __version__
from ga_plugin.core.feature_transforms import MIN_VISIBILITY
from ga_plugin.core.tiles import Tile, compute_tiles
from ga_plugin.datasets.masks import CroppedMask, compress_rle
from ga_plugin.utils.cache_store import DEFAULT_LIMIT_GB, CacheStore, EntryType

Record = dict[str, Any]  # the data info of one image


@dataclass(frozen=True)
class TileSource:
    """One window of a source image. A dataset record holds it under the key 'tile', and `TileLoader` loads it."""

    window: Tile
    tile_size: int
    source_digest: str  # SHA-256 of the source file
    window_mask: bytes  # for each of the source image's tiles, whether the dataset uses it


class TileLoader:
    """Load tiles through the cache, so that a source image is decoded once and not in every step.

    Args:
        limit_gb: The size limit of the cache. A tile that does not fit is cut from its source image on each load.
    """

    def __init__(self, limit_gb: float = DEFAULT_LIMIT_GB):
        self._store = CacheStore(EntryType.TILES, limit_gb)

    def load(self, tile: TileSource, decode_source: Callable[[], NDArray[Any]], decoder_key: str = '') -> NDArray[Any]:
        """Return the [h, w, 3] pixels of `tile`.

        Args:
            tile: The tile to load.
            decode_source: Returns the [H, W, 3] pixels of the source image. Called only on a cache miss.
            decoder_key: Identifies every setting that changes the result of `decode_source`.
        """
        payload = self._store.read(_compute_key(tile, tile.window, decoder_key))
        if payload is not None:
            return np.asarray(cv2.imdecode(np.frombuffer(payload, np.uint8), cv2.IMREAD_UNCHANGED))
        source = decode_source()
        self._store_tiles(tile, source, decoder_key)
        return crop_tile(source, tile.window, tile.tile_size)[0]

    def _store_tiles(self, tile: TileSource, source: NDArray[Any], decoder_key: str) -> None:
        """Store `tile` and the other missing tiles of `source`, until the cache is full."""
        all_windows = compute_tiles(source.shape[1], source.shape[0], tile.tile_size)
        for index, window in enumerate([tile.window, *compress(all_windows, tile.window_mask)]):
            key = _compute_key(tile, window, decoder_key)
            if index > 0 and key in self._store:  # the first is always written, since its entry may be corrupt
                continue
            pixels, _ = crop_tile(source, window, tile.tile_size)
            if not self._store.write(key, cv2.imencode('.png', pixels)[1].tobytes()):
                return


def _compute_key(tile: TileSource, window: Tile, decoder_key: str) -> str:
    inputs = __version__, tile.source_digest, decoder_key, window, tile.tile_size
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def crop_tile(pixels: NDArray[Any], window: Tile, tile_size: int) -> tuple[NDArray[Any], tuple[float, float]]:
    """Crop `window` from [H, W, ...] `pixels` and resize it to `tile_size`.

    Returns:
        The [h, w, ...] tile, and the (x, y) scale factor from tile pixels to image pixels.
    """
    size, scale_factor = _compute_resize(window, tile_size)
    crop = pixels[window.y1 : window.y2, window.x1 : window.x2]
    return cv2.resize(crop, size, interpolation=cv2.INTER_AREA), scale_factor


def _compute_resize(window: Tile, tile_size: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """Return the (width, height) of the tile, and the (x, y) scale factor from tile pixels to image pixels."""
    width = window.x2 - window.x1
    height = window.y2 - window.y1
    tile_width, tile_height = (max(1, round(length * tile_size / window.side)) for length in (width, height))
    return (tile_width, tile_height), (width / tile_width, height / tile_height)


def build_tile_records(image: Record, tile_size: int) -> list[Record]:
    """Return one record for each tile of `tile_size` pixels. Its 'img_path' remains that of the source `image`.

    Empty tiles are subsampled to the number of tiles with objects, so that background does not dominate training.
    """
    windows = compute_tiles(image['width'], image['height'], tile_size)
    if len(windows) == 1:
        return [image]
    bboxes = np.array([instance['bbox'] for instance in image['instances']]).reshape(-1, 4)
    instances = {window: _crop_instances(window, tile_size, bboxes, image['instances']) for window in windows}
    object_windows = [
        window for window in windows if not all(instance['ignore_flag'] for instance in instances[window])
    ]
    empty_windows = [window for window in windows if not instances[window] and not window.min_object_size]
    empty_step = math.ceil(len(empty_windows) / max(1, len(object_windows))) or 1

    selected_windows = object_windows + empty_windows[::empty_step]
    selected_set = set(selected_windows)
    window_mask = bytes(window in selected_set for window in windows)
    source_digest = hashlib.sha256(Path(image['img_path']).read_bytes()).hexdigest()
    records = []
    for window in selected_windows:
        (width, height), _ = _compute_resize(window, tile_size)
        tile = TileSource(window, tile_size, source_digest, window_mask)
        records.append({**image, 'tile': tile, 'width': width, 'height': height, 'instances': instances[window]})
    return records


def _crop_instances(window: Tile, tile_size: int, bboxes: NDArray[Any], instances: Sequence[Record]) -> list[Record]:
    """Return the `instances` that intersect `window`, in tile coordinates. `bboxes` [N, 4] are their xyxy boxes.

    An instance is marked as ignored if too little of it is visible, or if it belongs to a finer tile level.
    """
    _, scale_factor = _compute_resize(window, tile_size)
    origin = window[:2]
    clipped_bboxes = bboxes.clip(origin * 2, window[2:4] * 2)
    visible_sizes = clipped_bboxes[:, 2:] - clipped_bboxes[:, :2]
    full_sizes = bboxes[:, 2:] - bboxes[:, :2]
    is_visible = visible_sizes.prod(1) > MIN_VISIBILITY * full_sizes.prod(1)
    is_valid = is_visible & (visible_sizes.max(1) >= window.min_object_size)
    tile_bboxes = (clipped_bboxes - origin * 2) / (scale_factor * 2)
    tile_instances = []
    for index in (visible_sizes > 0).all(1).nonzero()[0]:
        instance = instances[index]
        tile_instance = {
            'bbox': tile_bboxes[index].tolist(),
            'bbox_label': instance['bbox_label'],
            'ignore_flag': int(instance['ignore_flag'] or not is_valid[index]),
        }
        mask = instance.get('mask')
        if isinstance(mask, dict):
            pixels, _ = crop_tile(rle.decode(compress_rle(mask)), window, tile_size)
            tile_instance['mask'] = CroppedMask.from_bitmask(pixels).to_rle(pixels.shape)
        elif mask:
            polygons = [np.reshape(polygon, (-1, 2)) for polygon in mask]
            tile_instance['mask'] = [((points - origin) / scale_factor).ravel().tolist() for points in polygons]
        tile_instances.append(tile_instance)
    return tile_instances
