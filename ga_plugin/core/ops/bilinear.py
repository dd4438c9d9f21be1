"""Bilinear sampling from flattened features, as one weighted gather."""

import torch
from torch import Tensor


def compute_bilinear_taps(
    x: Tensor, y: Tensor, width: Tensor, height: Tensor, start_index: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the flat indices of the four cells around each point and their weights, both [..., 4].

    The arguments broadcast, and `x` and `y` have the same number of axes. (`x`, `y`) is in cells, on a map of `width` x
    `height` whose first cell has the flat index `start_index`. A tap outside the map has a weight of zero.
    """
    width = width.int()
    rows, row_weights = _compute_linear_taps(y, height.int())
    columns, column_weights = _compute_linear_taps(x, width)
    # The taps are the leading axes until the end, because a long last axis keeps the arithmetic vectorized.
    flat_inds = (start_index.int() + rows * width)[:, None] + columns
    weights = row_weights[:, None] * column_weights
    return flat_inds.flatten(0, 1).movedim(0, -1).contiguous(), weights.flatten(0, 1).movedim(0, -1).contiguous()


def _compute_linear_taps(position: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index and the weight of the cells before and after each `position`, both [2, ...]."""
    floor = position.detach().floor()
    fraction = position - floor
    inds = torch.stack([floor, floor + 1]).int()
    clamped_inds = torch.minimum(inds.clamp(min=0), length - 1)
    return clamped_inds, torch.stack([1 - fraction, fraction]) * (clamped_inds == inds)
