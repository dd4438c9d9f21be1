"""Run a built model on image arrays, either on the full image or in tiles."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData
from numpy.typing import NDArray

from ga_plugin.core.postprocess import DetectionBatch
from ga_plugin.core.tiles import compute_tiles, merge_tile_detections
from ga_plugin.datasets.masks import CroppedMask
from ga_plugin.datasets.tiling import crop_tile
from ga_plugin.errors import InputError
from ga_plugin.models.cuda_graphs import CudaGraphCache
from ga_plugin.models.data_preprocessor import FEATURE_CACHE_KEY
from ga_plugin.models.data_samples import get_img_shapes, split_detections
from ga_plugin.models.detectors.feature_rcnn import FeatureSource

PreparedImage = dict[str, Any]  # the test pipeline's output: `inputs`, [3, H, W], and `data_samples`


class Predictor:
    """Runs `model` after the test pipeline of `config`, whose keys `half` and `cuda_graphs` are the flags' values.

    A result is on the CPU. It has `bboxes`, [N, 4] in the original image's coordinates, `scores` and `labels`, [N], and
    `patches` if the model predicts masks.
    """

    def __init__(self, model: Any, config: Config):
        self.model = model
        _, *transforms = copy.deepcopy(get_test_pipeline_cfg(config))
        self._pipeline = Compose([{'type': 'mmdet.LoadImageFromNDArray'}, *transforms])
        self._uses_half = bool(config.get('half'))
        self._graph_cache = None
        if config.get('cuda_graphs'):
            if not getattr(model, 'has_static_shapes', False):
                raise InputError('--cuda-graphs needs a guided preset. Other models have shapes that vary by image.')
            self._graph_cache = CudaGraphCache(self._predict_tensors)

    def prepare(self, pixels: NDArray[np.uint8]) -> PreparedImage:
        """Apply the test pipeline to `pixels`, [H, W, 3] in BGR order."""
        try:
            return self._pipeline({'img': pixels, 'img_id': 0})
        except cv2.error as error:
            height, width = pixels.shape[:2]
            raise InputError(
                f"{width}x{height} is too thin for the model's input size; expected at least 1 pixel per side after "
                'resizing'
            ) from error

    @torch.no_grad()
    def predict_images(
        self, images: Sequence[PreparedImage], batch_size: int, feature_cache: FeatureSource | None = None
    ) -> list[InstanceData]:
        """Return the detections of each of `images`. A batch holds only one shape, since padding changes results."""
        indices_by_shape = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_shape[image['inputs'].shape].append(index)
        results: dict[int, InstanceData] = {}
        for indices in indices_by_shape.values():
            for start in range(0, len(indices), batch_size):
                batch_indices = indices[start : start + batch_size]
                data_batch = pseudo_collate([images[index] for index in batch_indices])
                if feature_cache:
                    data_batch[FEATURE_CACHE_KEY] = feature_cache
                for index, instances in zip(batch_indices, self._predict_batch(data_batch), strict=True):
                    results[index] = _compact_instances(instances)
        return [results[index] for index in range(len(images))]

    def _predict_batch(self, data_batch: dict[str, Any]) -> list[InstanceData]:
        if self._graph_cache is None:
            with self._select_precision():
                return [data_sample.pred_instances for data_sample in self.model.test_step(data_batch)]
        batch = self.model.data_preprocessor(data_batch, training=False)
        img_shapes = torch.tensor(get_img_shapes(batch['data_samples']), device=batch['inputs'].device)
        outputs = self._graph_cache(batch['inputs'], img_shapes)
        detections = DetectionBatch(*(output.cpu() for output in outputs))
        return split_detections(detections, batch['data_samples'], rescale=True)

    def _predict_tensors(self, inputs: torch.Tensor, img_shapes: torch.Tensor) -> list[torch.Tensor]:
        with self._select_precision():
            return list(vars(self.model.predict_tensors(inputs, img_shapes)).values())

    def _select_precision(self) -> AbstractContextManager[Any]:
        if not self._uses_half:
            return nullcontext()
        # A trace would record the cached half-precision weights as constants.
        return torch.autocast(self.model.data_preprocessor.device.type, torch.float16, cache_enabled=False)

    def predict_tiled(
        self, pixels: NDArray[np.uint8], tile_size: int, batch_size: int, feature_cache: FeatureSource | None = None
    ) -> InstanceData:
        """Return the merged detections of the tiles of `pixels`, [H, W, 3]. One batch is in memory at a time."""
        tiles = compute_tiles(pixels.shape[1], pixels.shape[0], tile_size)
        tile_detections: list[torch.Tensor] = []  # each [N, 6] of (x1, y1, x2, y2, score, label)
        masks: list[CroppedMask] = []
        for start in range(0, len(tiles), batch_size):
            batch_tiles = tiles[start : start + batch_size]
            crops, scales = zip(*(crop_tile(pixels, tile, tile_size) for tile in batch_tiles), strict=True)
            results = self.predict_images([self.prepare(crop) for crop in crops], batch_size, feature_cache)
            for tile, scale, instances in zip(batch_tiles, scales, results, strict=True):
                offset = tile[:2]
                bboxes = instances.bboxes * torch.tensor(scale * 2) + torch.tensor(offset * 2)
                tile_detections.append(torch.column_stack([bboxes, instances.scores, instances.labels]))
                masks += [mask.scale_and_translate(scale, *offset) for mask in instances.get('patches', ())]
        merged = merge_tile_detections(tiles, tile_detections)
        labels = torch.cat(tile_detections)[:, 5].long()
        result = InstanceData(
            bboxes=torch.tensor([detection.bbox for detection in merged]).view(-1, 4),
            scores=torch.tensor([detection.score for detection in merged]),
            labels=labels[[detection.member_inds[0] for detection in merged]],
        )
        if 'patches' in instances:
            result.patches = [
                CroppedMask.union([masks[index] for index in detection.member_inds]) for detection in merged
            ]
        return result


def _compact_instances(instances: InstanceData) -> InstanceData:
    """Move `instances` to the CPU, and crop each mask to its bounds."""
    result = InstanceData(
        bboxes=instances.bboxes.float().cpu(), scores=instances.scores.float().cpu(), labels=instances.labels.cpu()
    )
    if 'masks' in instances:
        result.patches = [CroppedMask.from_bitmask(mask) for mask in instances.masks.cpu().numpy()]
    return result
