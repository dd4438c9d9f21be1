"""Derive the cell origin of a network's feature maps from the kernel size, stride and padding of its operations."""

import math
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# The positional parameters of each sliding-window operation.
WINDOW_PARAMETERS: dict[Callable[..., Any], tuple[str, ...]] = {
    torch.conv2d: ('input', 'weight', 'bias', 'stride', 'padding', 'dilation'),
    F.max_pool2d: ('input', 'kernel_size', 'stride', 'padding', 'dilation'),
    F.avg_pool2d: ('input', 'kernel_size', 'stride', 'padding'),
}


class _Alignment(NamedTuple):
    offset: float = 0  # in image pixels: the first cell's center minus half the stride
    downsampling_count: int = 0  # strided operations between the image and the tensor
    left_padding: int = 0  # in cells, if the tensor is the output of F.pad
    right_padding: int = 0


class OriginTracer(TorchFunctionMode):
    """Follows `images` [N, 3, H, W] through the operations that run in this context, along the x axis.

    Only convolution and pooling move a cell's center. Any other result inherits the alignment of its least
    downsampled operand, so a branch that is downsampled and upsampled again yields to its shortcut. Among equals it
    takes the first, which is the main branch of a residual block. The weights have no effect.
    """

    def __init__(self, images: Tensor):
        super().__init__()
        self._image_width = images.shape[-1]
        self._alignments = WeakIdKeyDictionary({images: _Alignment()})

    def get_origin(self, feature_map: Tensor, stride: int) -> float:
        """The pixel coordinate of the center of the first cell of `feature_map`."""
        return stride / 2 + self._alignments[feature_map].offset

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        operands = _iterate_tensors([*args, *kwargs.values()])
        sources = [self._alignments[tensor] for tensor in operands if tensor in self._alignments]
        if not sources:
            return result
        source = min(sources, key=attrgetter('downsampling_count'))
        alignment = _Alignment(source.offset, source.downsampling_count)
        if func in WINDOW_PARAMETERS:
            arguments = dict(zip(WINDOW_PARAMETERS[func], args, strict=False)) | kwargs
            alignment = self._apply_window(source, arguments)
        elif func is F.pad:
            padding = args[1] if len(args) > 1 else kwargs['pad']
            alignment = alignment._replace(left_padding=padding[0], right_padding=padding[1])
        for tensor in _iterate_tensors([result]):
            self._alignments[tensor] = alignment
        return result

    def _apply_window(self, source: _Alignment, arguments: dict[str, Any]) -> _Alignment:
        """The alignment of the output of a convolution or pooling with `arguments`, whose input has `source`."""
        if arguments.get('padding') == 'same':
            return _Alignment(source.offset, source.downsampling_count)
        if 'weight' in arguments:
            kernel_size = arguments['weight'].shape[-1]
            stride = _get_x_value(arguments.get('stride', 1))
        else:
            kernel_size = _get_x_value(arguments['kernel_size'])
            stride = _get_x_value(arguments.get('stride') or kernel_size)
        dilation = _get_x_value(arguments.get('dilation', 1))
        padding = 0 if arguments.get('padding') == 'valid' else _get_x_value(arguments.get('padding', 0))
        window_center = dilation * (kernel_size - 1) / 2 - padding - source.left_padding
        unpadded_width = arguments['input'].shape[-1] - source.left_padding - source.right_padding
        source_stride = 2 ** round(math.log2(self._image_width / unpadded_width))
        shift = source_stride * (window_center - (stride - 1) / 2)
        return _Alignment(source.offset + shift, source.downsampling_count + (stride > 1))


def _get_x_value(value: Any) -> int:
    return value if isinstance(value, int) else value[-1]


def _iterate_tensors(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _iterate_tensors(value)
