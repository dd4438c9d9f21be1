"""An exported model in onnxruntime, with the interface of MMDetection's detectors."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import SampleList
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from numpy.typing import NDArray

from ga_plugin.errors import InputError
from ga_plugin.registry import MODELS

Image = NDArray[np.uint8]  # [H, W, 3] in BGR order


def create_session(content: bytes, optimizes: bool = True) -> Any:
    """Return an onnxruntime session on the CPU for the serialized model `content`, with PyTorch's thread count."""
    if not find_spec('onnxruntime'):
        raise InputError('An .onnx model requires onnxruntime, which the [onnx] extra of ga-plugin installs.')
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry('session.force_spinning_stop', '1')  # Idle threads would slow other work down.
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(content, options, providers=['CPUExecutionProvider'])
    except Exception as error:  # onnxruntime's exceptions have no common class
        raise InputError(f'onnxruntime cannot load the model: {error}') from error


@MODELS.register_module()
class OnnxDetector(BaseModel):
    """Runs a file of `ga-plugin export`, which `load_model` supplies in place of weights."""

    def __init__(self, data_preprocessor: None = None):
        super().__init__()
        self._session: Any = None
        self.batch_shape: Sequence[int] | None = None  # (batch size, height, width), if the file's shapes are fixed

    def load_model(self, content: bytes) -> None:
        """Load the serialized ONNX model `content`."""
        self._session = create_session(content)
        image_input, *other_inputs = self._session.get_inputs()
        self.batch_shape = image_input.shape[:3] if other_inputs else None

    def test_step(self, data: dict[str, Any]) -> SampleList:
        """Return the `data_samples` of the test pipeline's batch `data`, with `pred_instances`."""
        images = [self.fit_image(inputs.permute(1, 2, 0).contiguous().numpy()) for inputs in data['inputs']]
        for data_sample, image, instances in zip(data['data_samples'], images, self(images), strict=True):
            height, width = data_sample.ori_shape
            instances.bboxes /= torch.tensor([image.shape[1] / width, image.shape[0] / height] * 2)
            data_sample.pred_instances = instances
        return data['data_samples']

    def fit_image(self, image: Image) -> Image:
        """Return `image`, shrunk with its aspect ratio if it exceeds a fixed input size."""
        height, width = image.shape[:2]
        factor = min(self.batch_shape[1] / height, self.batch_shape[2] / width) if self.batch_shape else 1
        if factor >= 1:
            return image
        return np.asarray(cv2.resize(image, (max(1, round(width * factor)), max(1, round(height * factor)))), np.uint8)

    def forward(self, images: Sequence[Image]) -> list[InstanceData]:
        """Return the detections of each of `images`, which fit the input, in its pixels."""
        if self.batch_shape is None:
            outputs = [self._session.run(None, {'image': image}) for image in images]
        else:
            starts = range(0, len(images), self.batch_shape[0])
            outputs = [output for start in starts for output in self._run_batch(images[start : start + starts.step])]
        fields = ('bboxes', 'scores', 'labels')
        return [InstanceData(**dict(zip(fields, map(torch.from_numpy, arrays), strict=True))) for arrays in outputs]

    def _run_batch(self, images: Sequence[Image]) -> list[list[NDArray[Any]]]:
        assert self.batch_shape is not None
        canvas = np.zeros((*self.batch_shape, 3), np.uint8)
        image_shapes = np.ones((len(canvas), 2), np.int64)
        for index, image in enumerate(images):
            image_shapes[index] = image.shape[:2]
            canvas[index, : image.shape[0], : image.shape[1]] = image
        *arrays, counts = self._session.run(None, {'images': canvas, 'image_shapes': image_shapes})
        return [[array[index, : counts[index]] for array in arrays] for index in range(len(images))]
