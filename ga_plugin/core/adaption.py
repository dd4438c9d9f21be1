"""Feature adaption: a 3x3 deformable convolution, evaluated only at selected cells."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ga_plugin.core.grid import Cells, PyramidGrid
from ga_plugin.core.ops.bilinear import compute_bilinear_taps

KERNEL_SIZE = 3
# The gathered patches of one chunk, in floats: small enough to stay in the CPU's cache until the matmul reads them.
CHUNK_FLOATS = 2**21
# Below this range all sampling points would read one cell, and above it they would leave the map.
LOG_SCALE_RANGE = (-4, 3)


@dataclass(frozen=True)
class AnchorSpans:
    """Settings for sampling points that lie on the anchor."""

    fractions: tuple[float, ...]  # of the anchor's sides, that each offset group's 3x3 points span
    base_scale: float  # the anchor's side in cells where the shape branch predicts zero
    shape_std: float


class FeatureAdaption(nn.Module):
    """Gathers nine points per cell, positioned by its anchor's shape, and applies the kernel as one matmul.

    The convolutions only hold the weights, in the layout of MMDetection's and torchvision's dense operators.

    Args:
        in_channels: D.
        out_channels: The width of the adapted feature.
        deform_groups: The number of offset groups. With None, the points stay on the regular 3x3 grid.
        dilation: The spacing of that grid, in cells.
        spans: If given, the points lie on the anchor and no offsets are learned.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        deform_groups: int | None,
        dilation: int = 1,
        spans: AnchorSpans | None = None,
    ):
        super().__init__()
        self.groups = deform_groups or 1
        self.dilation = dilation
        self.spans = spans
        learns_offsets = deform_groups and not spans
        self.conv_offset = nn.Conv2d(2, self.groups * KERNEL_SIZE**2 * 2, 1, bias=False) if learns_offsets else None
        self.conv_adaption = nn.Conv2d(in_channels, out_channels, KERNEL_SIZE, padding=KERNEL_SIZE // 2, bias=False)

    @torch.no_grad()
    def init_offsets_from_shape(self, shape_std: float) -> None:
        """Set the offsets so that the sampling grid scales as the anchor does, to first order in (dw, dh)."""
        if self.conv_offset is not None:
            slopes = (torch.arange(KERNEL_SIZE) - KERNEL_SIZE // 2) * self.dilation * shape_std
            weight = self.conv_offset.weight.zero_().view(self.groups, KERNEL_SIZE, KERNEL_SIZE, 2, 2)
            weight[..., 0, 1] = slopes[:, None]  # y from dh
            weight[..., 1, 0] = slopes  # x from dw

    def forward(self, flat_feats: Tensor, grid: PyramidGrid, flat_inds: Tensor, shape_preds: Tensor | None) -> Tensor:
        """Return [K, out_channels] at `flat_inds`, from `flat_feats` of [B * C, D] and `shape_preds` of [B * C, 2]."""
        kernel = self.conv_adaption.weight.permute(0, 2, 3, 1).flatten(1)  # [out_channels, 9 * D]
        group_feats = flat_feats.view(-1, flat_feats.shape[1] // self.groups)  # one row per cell and offset group
        # Each chunk's backward pass would fill a gradient as large as flat_feats, so training uses a single chunk.
        # So does export, where K is symbolic.
        is_single_chunk = torch.is_grad_enabled() or not isinstance(flat_inds.shape[0], int)
        chunks = (flat_inds,) if is_single_chunk else flat_inds.split(max(1, CHUNK_FLOATS // kernel.shape[1]))
        outputs = []
        for chunk in chunks:
            patches = self._gather_patches(group_feats, grid, chunk, shape_preds).view(chunk.shape[0], kernel.shape[1])
            outputs.append(F.linear(patches, kernel))
        return torch.cat(outputs).relu_()

    def compute_sampling_points(self, cells: Cells, shape_preds: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return x and y on each cell's level, [K, 9 * groups] in tap-major order, from `shape_preds` of [K, 2]."""
        taps = torch.arange(KERNEL_SIZE**2 * self.groups, device=cells.level.device) // self.groups
        tap_x = taps % KERNEL_SIZE - KERNEL_SIZE // 2
        tap_y = taps // KERNEL_SIZE - KERNEL_SIZE // 2
        x, y = cells.position.float().split(1, dim=1)
        if self.spans and shape_preds is not None:
            half_sizes = self.spans.base_scale / 2 * (shape_preds * self.spans.shape_std).clamp(*LOG_SCALE_RANGE).exp()
            fractions = shape_preds.new_tensor(self.spans.fractions * KERNEL_SIZE**2)
            return x + half_sizes[:, :1] * fractions * tap_x, y + half_sizes[:, 1:] * fractions * tap_y
        x = x + self.dilation * tap_x
        y = y + self.dilation * tap_y
        if self.conv_offset is not None and shape_preds is not None:
            dw, dh = shape_preds.split(1, dim=1)
            # The layout is [group, tap, (y, x), (dw, dh)]. A matmul here would run in half precision under autocast.
            weight_y, weight_x = self.conv_offset.weight.reshape(self.groups, -1, 2, 2).permute(2, 3, 1, 0).flatten(2)
            x = x + dw * weight_x[0] + dh * weight_x[1]
            y = y + dw * weight_y[0] + dh * weight_y[1]
        return x, y

    def _gather_patches(
        self, group_feats: Tensor, grid: PyramidGrid, flat_inds: Tensor, shape_preds: Tensor | None
    ) -> Tensor:
        cells = grid.get_cells(flat_inds)
        x, y = self.compute_sampling_points(cells, None if shape_preds is None else shape_preds.detach()[flat_inds])
        group_inds = torch.arange(self.groups, device=flat_inds.device).repeat(KERNEL_SIZE**2)
        width, height = grid.level_sizes[cells.level].split(1, dim=1)
        level_starts = grid.get_level_start(cells.batch_idx, cells.level)[:, None]
        tap_inds, weights = compute_bilinear_taps(x, y, width, height, level_starts)
        tap_inds = tap_inds.flatten(1) * self.groups + group_inds.int().repeat_interleave(4)
        return F.embedding_bag(tap_inds.view(-1, 4), group_feats, per_sample_weights=weights.view(-1, 4), mode='sum')
