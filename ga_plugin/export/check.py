"""Compare an exported model in onnxruntime with the PyTorch model."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ga_plugin.errors import InputError
from ga_plugin.models.detectors.onnx_detector import Image, OnnxDetector
from ga_plugin.models.predictor import PreparedImage
from ga_plugin.utils.timing import measure_latencies_ms

# Two detections match if their labels are equal and they differ by no more than these.
BBOX_TOLERANCE = 0.05  # in pixels
SCORE_TOLERANCE = 1e-4
MIN_MATCH_RATIO = 0.98  # rounding can swap two cells at max_kept, or two boxes at a threshold
TIMING_ROUNDS = 5


def check_onnx_model(path: Path, model: Any, images: Mapping[str, PreparedImage]) -> None:
    """Print how the file at `path` matches `model` on `images`, by name. Raise `InputError` below `MIN_MATCH_RATIO`."""
    onnx_model = OnnxDetector()
    onnx_model.load_model(path.read_bytes())
    print('| image | size | detections | matching | PyTorch | onnxruntime |', '|---' * 6 + '|', sep='\n')
    total_matches = 0
    total_detections = 0
    for name, image in images.items():
        pixels = onnx_model.fit_image(image['inputs'].permute(1, 2, 0).contiguous().numpy())
        run_pytorch = partial(predict_padded, model, pixels, onnx_model.batch_shape and onnx_model.batch_shape[1:])
        run_onnx = partial(onnx_model.forward, [pixels])
        expected = _stack_columns(run_pytorch())
        actual = _stack_columns(run_onnx()[0])
        match_count = count_matching_detections(expected, actual)
        detection_count = max(len(expected), len(actual))
        total_matches += match_count
        total_detections += detection_count
        pytorch_ms, onnx_ms = measure_latencies_ms([(run_pytorch, run_onnx)] * TIMING_ROUNDS)
        height, width = pixels.shape[:2]
        print(
            f'| {Path(name).name} | {width}x{height} | {detection_count} | {match_count} '
            f'| {pytorch_ms:.0f} ms | {onnx_ms:.0f} ms |'
        )
    if total_matches < MIN_MATCH_RATIO * total_detections:
        raise InputError(
            f"{path} matches only {total_matches} of PyTorch's {total_detections} detections; expected at least "
            f'{MIN_MATCH_RATIO:.0%}. Do not use it.'
        )


@torch.no_grad()
def predict_padded(model: Any, pixels: Image, input_size: Sequence[int] | None) -> InstanceData:
    """Return the detections of `model` in `pixels`, padded to `input_size`, (height, width), or else as usual."""
    shape = pixels.shape[:2]
    data_sample = DetDataSample(metainfo={'img_shape': shape, 'ori_shape': shape, 'scale_factor': (1.0, 1.0)})
    preprocessor = model.data_preprocessor
    batch = preprocessor({'inputs': [torch.from_numpy(pixels).permute(2, 0, 1)], 'data_samples': [data_sample]})
    inputs = batch['inputs']
    if input_size:
        padding = (0, input_size[1] - inputs.shape[3], 0, input_size[0] - inputs.shape[2])
        inputs = F.pad(inputs, padding, value=preprocessor.pad_value)
    return model.predict(inputs, batch['data_samples'])[0].pred_instances


def _stack_columns(instances: InstanceData) -> Tensor:
    return torch.column_stack([instances.bboxes, instances.scores, instances.labels])


def count_matching_detections(expected: Tensor, actual: Tensor) -> int:
    """Count the rows of `expected`, [N, 6], that match a row of `actual`, [M, 6]: (x1, y1, x2, y2, score, label)."""
    tolerance = torch.tensor([BBOX_TOLERANCE] * 4 + [SCORE_TOLERANCE, 0])
    return int(((expected[:, None] - actual).abs() <= tolerance).all(2).any(1).sum())
