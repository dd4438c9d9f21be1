"""A 3x3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3), after Lavin and Gray (2016).

cuDNN has such algorithms built in. On a CPU, PyTorch runs the direct one, which is already compute-bound.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ga_plugin.core.grid import unflatten_pyramid

TILE_SIZE = 4  # outputs per side, from TILE_SIZE + 2 inputs
TILES_PER_BAND = 256  # enough for an efficient matmul, and few enough to stay in the CPU's cache
# Below these sizes the transforms cost more than they save.
MIN_CHANNELS = 128
MIN_CELLS = 4096

# The one-dimensional transforms for the interpolation points 0, ±1, ±2 and infinity.
INPUT_TRANSFORM = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
KERNEL_TRANSFORM = [
    [value / 24 for value in row] for row in ([6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24])
]
OUTPUT_TRANSFORM = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def should_use_winograd(feats: Sequence[Tensor], weight: Tensor) -> bool:
    """True for large float32 `feats` and `weight` on a CPU.

    Half precision has too few digits for the transforms, and an exported model's runtime selects its own algorithm.
    """
    finest_feat = feats[0]
    if not isinstance(finest_feat.shape[2], int):  # symbolic, as during export
        return False
    is_large = min(weight.shape[:2]) >= MIN_CHANNELS and finest_feat.shape[2] * finest_feat.shape[3] >= MIN_CELLS
    probe = weight.detach()[:1, :1, 0, 0]  # its matrix product has the dtype that autocast selects
    return is_large and finest_feat.is_cpu and finest_feat.dtype == (probe @ probe).dtype == torch.float32


def convolve_pyramid(feats: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return [B * C, out_channels]: `flatten_pyramid` of each level's `conv2d(padding=1)`, to float32 rounding."""
    return _WinogradFunction.apply(weight, bias, *feats)


class _WinogradFunction(torch.autograd.Function):
    """The custom backward pass saves no transformed tiles, which are 2.25 times the size of the input."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, *feats: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *feats)
        return _convolve_levels(feats, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        weight, *feats = ctx.saved_tensors
        level_grads = unflatten_pyramid(grad_outputs[0].contiguous(), feats)
        grad_feats: Sequence[Tensor | None] = [None] * len(feats)
        if any(ctx.needs_input_grad[2:]):
            flipped_weight = weight.flip(2, 3).transpose(0, 1)
            grad_feats = unflatten_pyramid(_convolve_levels(level_grads, flipped_weight, None), feats)
        grad_kernels = weight.new_zeros((TILE_SIZE + 2) ** 2, *weight.shape[:2])
        input_transform = _BandTransform(_build_2d_transform(INPUT_TRANSFORM, weight), halo=1)
        grad_transform = _BandTransform(_build_2d_transform(OUTPUT_TRANSFORM, weight).T, halo=0)
        for feat, level_grad in zip(feats, level_grads, strict=True):
            for band in _iter_bands(feat):
                grad_kernels.baddbmm_(grad_transform(level_grad, *band).mT, input_transform(feat, *band))
        kernel_transform = _build_2d_transform(KERNEL_TRANSFORM, weight)
        grad_weight = (kernel_transform.T @ grad_kernels.flatten(1)).T.reshape(weight.shape)
        grad_bias = grad_outputs[0].sum(0) if ctx.needs_input_grad[1] else None
        return grad_weight, grad_bias, *grad_feats


def _convolve_levels(feats: Sequence[Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    out_channels, in_channels = weight.shape[:2]
    kernels = _build_2d_transform(KERNEL_TRANSFORM, weight) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    kernels = kernels.view(-1, in_channels, out_channels)
    input_transform = _BandTransform(_build_2d_transform(INPUT_TRANSFORM, weight), halo=1)
    output_transform = _build_2d_transform(OUTPUT_TRANSFORM, weight)
    flat_output = weight.new_empty(sum(feat[:, 0].numel() for feat in feats), out_channels)
    product_buffer = weight.new_empty(0)
    tile_buffer = weight.new_empty(0)
    for feat, output in zip(feats, unflatten_pyramid(flat_output, feats), strict=True):
        height, width = feat.shape[2:]
        for batch_idx, top, bottom in _iter_bands(feat):
            torch.bmm(input_transform(feat, batch_idx, top, bottom), kernels, out=product_buffer.resize_(0))
            tiles = _transform_tiles(output_transform, product_buffer.transpose(0, 1), tile_buffer)
            tiles = tiles.view((bottom - top) // TILE_SIZE, -1, TILE_SIZE, TILE_SIZE, out_channels)
            band = tiles.transpose(1, 2).reshape(bottom - top, -1, out_channels)[: height - top, :width]
            torch.add(band, 0 if bias is None else bias, out=output[batch_idx, :, top:bottom].permute(1, 2, 0))
    return flat_output


def _build_2d_transform(transform: list[Any], reference: Tensor) -> Tensor:
    matrix = reference.new_tensor(transform)
    return torch.kron(matrix, matrix)


def _iter_bands(feat: Tensor) -> Iterator[tuple[int, int, int]]:
    """Yield (batch_idx, top, bottom) of horizontal bands whose heights are multiples of TILE_SIZE."""
    height, width = (TILE_SIZE * math.ceil(side / TILE_SIZE) for side in feat.shape[2:])
    band_height = TILE_SIZE * max(1, TILES_PER_BAND * TILE_SIZE // width)
    for batch_idx in range(len(feat)):
        for top in range(0, height, band_height):
            yield batch_idx, top, min(top + band_height, height)


class _BandTransform:
    """Splits a band into tiles with `halo` cells around each, and applies `transform` to them.

    The buffers are reused between calls, because page faults would cost as much as the arithmetic.
    """

    def __init__(self, transform: Tensor, halo: int):
        self.transform = transform
        self.halo = halo
        self._tile_buffer = transform.new_empty(0)
        self._output_buffer = transform.new_empty(0)

    def __call__(self, feat: Tensor, batch_idx: int, top: int, bottom: int) -> Tensor:
        """Return [36, tiles, channels]."""
        channels, height, width = feat.shape[1:]
        halo = self.halo
        side = TILE_SIZE + 2 * halo
        start_row = max(top - halo, 0)
        end_row = min(bottom + halo, height)
        padding = (0, 0, halo, halo + -width % TILE_SIZE, start_row - top + halo, bottom + halo - end_row)
        padded = F.pad(feat[batch_idx, :, start_row:end_row].permute(1, 2, 0), padding)
        windows = padded.unfold(0, side, TILE_SIZE).unfold(1, side, TILE_SIZE).permute(0, 1, 3, 4, 2)
        tiles = self._tile_buffer.resize_(windows.shape).copy_(windows).view(-1, side**2, channels)
        return _transform_tiles(self.transform, tiles, self._output_buffer).transpose(0, 1)


def _transform_tiles(transform: Tensor, tiles: Tensor, out: Tensor) -> Tensor:
    """One matmul per tile stays in the CPU's cache, and takes a third of the time of one wide matmul."""
    return torch.bmm(transform.expand(len(tiles), -1, -1), tiles, out=out.resize_(0))
