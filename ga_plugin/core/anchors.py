"""Anchors at selected cells, and SiamRPN's anchors on a score map."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes
from ga_plugin.core.grid import Cells

# e^10 times the base size exceeds any image, and its square still fits float32.
MAX_LOG_SCALE = 10.0


def decode_anchor_sizes(log_scales: Tensor, base_sizes: Tensor) -> Tensor:
    """Return [K, 2] of (w, h) = base size * exp(dw, dh), from `log_scales` of [K, 2] and `base_sizes` of [K]."""
    return base_sizes[:, None] * log_scales.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()


def build_anchors(cells: Cells, sizes: Tensor) -> Boxes:
    """Return K * A anchors in cell-major order, centered on `cells`, from `sizes` of [K, A, 2]."""
    anchors_per_cell = sizes.shape[1]
    return Boxes(
        centers=cells.centers.repeat_interleave(anchors_per_cell, dim=0),
        sizes=sizes.flatten(0, 1),
        batch_idx=cells.batch_idx.repeat_interleave(anchors_per_cell),
    )


def compute_siamrpn_sizes(stride: int, ratios: Sequence[float], scales: Sequence[float]) -> Tensor:
    """Return [A, 2] of (w, h), ordered by `ratios` and then `scales`. Trained trackers depend on both truncations."""
    widths = [int(math.sqrt(stride**2 / ratio)) for ratio in ratios]
    base_sizes = [(width, int(width * ratio)) for width, ratio in zip(widths, ratios, strict=True)]
    return torch.tensor([(w * scale, h * scale) for w, h in base_sizes for scale in scales], dtype=torch.float32)


def build_siamrpn_maps(sizes: Tensor, stride: int, score_size: int) -> Tensor:
    """Return [4, A, S, S] of (cx, cy, w, h) relative to the search image's center, for `sizes` of [A, 2]."""
    offsets = stride * (torch.arange(score_size, device=sizes.device, dtype=sizes.dtype) - score_size // 2)
    return torch.stack(torch.broadcast_tensors(offsets, offsets[:, None], *sizes.T[:, :, None, None]))
