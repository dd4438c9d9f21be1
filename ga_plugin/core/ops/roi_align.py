"""RoIAlign over all pyramid levels at once, from flattened features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ga_plugin.core.grid import PyramidGrid
from ga_plugin.core.ops.bilinear import compute_bilinear_taps


def map_roi_levels(rois: Tensor, finest_scale: float, num_levels: int) -> Tensor:
    """Return [K]: level 0 for `rois`, [K, 5], under twice `finest_scale` pixels, and one level up per doubling."""
    if num_levels == 1:  # OpenVINO would broadcast the empty `boundaries` as if it had one element.
        return torch.zeros_like(rois[:, 0], dtype=torch.long)
    areas = (rois[:, 3:] - rois[:, 1:3]).float().prod(1)
    boundaries = finest_scale * 2.0 ** torch.arange(1, num_levels, device=rois.device)
    return torch.searchsorted(boundaries**2, areas, right=True)


def roi_align(
    flat_feats: Tensor, grid: PyramidGrid, rois: Tensor, level: Tensor, output_size: int, sampling_ratio: int
) -> Tensor:
    """Return [K, D, output_size, output_size], equal to torchvision's `roi_align(aligned=True)`.

    Args:
        flat_feats: [B * C, D].
        grid: The geometry of `flat_feats`.
        rois: [K, 5] of (batch_idx, x1, y1, x2, y2).
        level: [K], the level that each RoI is pooled from.
        output_size: The bins per side.
        sampling_ratio: The sampling points per side of a bin.
    """
    bboxes = rois[:, 1:].float() / grid.strides[level, None] - 0.5
    points_per_side = output_size * sampling_ratio
    steps = (torch.arange(points_per_side, device=rois.device) + 0.5) / points_per_side
    points = bboxes[:, :2, None] + (bboxes[:, 2:] - bboxes[:, :2])[:, :, None] * steps  # [K, 2, points_per_side]
    level_sizes = grid.level_sizes[level][:, :, None]
    # A point within one cell of the map reads the border. One further out is moved to where all its taps are zero.
    is_outside = (points < -1) | (points > level_sizes)
    points = torch.minimum(points.clamp(min=0), level_sizes - 1).masked_fill(is_outside, -2)

    # The layout is [K, bin y, bin x * point y * point x], because a long last axis keeps the arithmetic vectorized.
    x, y = points.view(-1, 2, output_size, sampling_ratio).unbind(1)
    x = x[:, None, :, None, :].expand(-1, 1, output_size, sampling_ratio, sampling_ratio).flatten(2)
    y = y[:, :, None, :, None].expand(-1, output_size, output_size, sampling_ratio, sampling_ratio).flatten(2)
    width, height = level_sizes.split(1, dim=1)
    level_starts = grid.get_level_start(rois[:, 0].long(), level)[:, None, None]
    tap_inds, weights = compute_bilinear_taps(x, y, width, height, level_starts)
    taps_per_bin = 4 * sampling_ratio**2
    weights = weights.view(-1, taps_per_bin) / sampling_ratio**2
    roi_feats = F.embedding_bag(tap_inds.view(-1, taps_per_bin), flat_feats, per_sample_weights=weights, mode='sum')
    return roi_feats.view(-1, output_size, output_size, flat_feats.shape[1]).permute(0, 3, 1, 2)
