"""Antialiased bicubic resizing as matrix products. timm resizes a transformer's position embedding that way.

OpenVINO computes ONNX's `Resize` differently in that mode, and TensorRT lacks it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class MatrixResizeMode(TorchFunctionMode):
    """Replaces each such call of `F.interpolate` by `resize_bicubic`."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_bicubic = func is F.interpolate and kwargs['mode'] == 'bicubic' and kwargs['antialias']
        if is_bicubic and isinstance(kwargs['size'], Sequence) and not kwargs['align_corners']:
            return resize_bicubic(args[0], kwargs['size'])
        return func(*args, **kwargs)


def resize_bicubic(feats: Tensor, size: Sequence[int]) -> Tensor:
    """Return `feats`, [B, D, H, W], resized to `size`, as `F.interpolate(mode='bicubic', antialias=True)` does."""
    return _compute_weights(feats.shape[2], size[0]) @ feats @ _compute_weights(feats.shape[3], size[1]).T


def _compute_weights(input_length: int, output_length: int) -> Tensor:
    """Return [output_length, input_length]: Keys' cubic kernel with a = -0.5, widened when it downsamples."""
    scale = torch.tensor(float(input_length)) / output_length
    centers = (torch.arange(output_length) + 0.5) * scale
    distances = (torch.arange(input_length) + 0.5 - centers[:, None]).abs() / scale.clamp(min=1)
    near_weights = (1.5 * distances - 2.5) * distances * distances + 1
    far_weights = ((2.5 - 0.5 * distances) * distances - 4) * distances + 2
    weights = torch.where(distances < 1, near_weights, torch.where(distances < 2, far_weights, 0))
    return weights / weights.sum(1, keepdim=True)
