"""A batch's feature pyramid as one flat tensor of cells, and the geometry of those cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ga_plugin.core.ops.ragged import expand_counts

ImageShapes = Sequence[Sequence[int]] | Tensor


def flatten_pyramid(feats: Sequence[Tensor]) -> Tensor:
    """Concatenate `feats`, one [B, D, H, W] map per level, into a float32 tensor of [B * C, D]."""
    levels = [feat.permute(0, 2, 3, 1).flatten(1, 2) for feat in feats]
    return (torch.cat(levels, dim=1) if len(levels) > 1 else levels[0]).flatten(0, 1).float().contiguous()


def unflatten_pyramid(flat_feats: Tensor, reference_feats: Sequence[Tensor]) -> list[Tensor]:
    """Return views of `flat_feats`, [B * C, D], as [B, D, H, W] maps with the sizes of `reference_feats`."""
    cell_counts = [feat.shape[2] * feat.shape[3] for feat in reference_feats]
    levels = flat_feats.view(len(reference_feats[0]), -1, flat_feats.shape[1]).split(cell_counts, dim=1)
    return [
        level.unflatten(1, feat.shape[2:]).permute(0, 3, 1, 2)
        for level, feat in zip(levels, reference_feats, strict=True)
    ]


@dataclass(frozen=True)
class Cells:
    """The coordinates of K cells."""

    batch_idx: Tensor  # [K]
    level: Tensor  # [K]
    position: Tensor  # [K, 2]: column and row on the level
    centers: Tensor  # [K, 2] in pixels


@dataclass(frozen=True)
class CellRegions:
    """K rectangles of cells. Each field is [K]."""

    start_inds: Tensor  # the flat index of the top-left cell
    widths: Tensor  # in cells
    level_widths: Tensor  # in cells
    cell_counts: Tensor

    def list_cells(self, total_count: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the region index and the flat index of every cell. Passing `total_count` avoids a host sync."""
        region_inds, offsets = expand_counts(self.cell_counts, total_count)
        widths = self.widths[region_inds]
        flat_inds = self.start_inds[region_inds] + offsets // widths * self.level_widths[region_inds] + offsets % widths
        return region_inds, flat_inds


class PyramidGrid:
    """The geometry of the tensor that `flatten_pyramid` returns.

    Cell (x, y) is centered on pixel (x, y) * stride, which is the center of a padded convolution's receptive field.

    Args:
        feats: One [B, D, H, W] map per level.
        strides: The stride of each level.
        image_shapes: Each image's (height, width) before padding, as sequences or as a tensor of [B, 2].
    """

    def __init__(self, feats: Sequence[Tensor], strides: Sequence[int], image_shapes: ImageShapes):
        device = feats[0].device
        self.strides = torch.tensor(strides, device=device)  # [L]
        self.level_sizes = torch.tensor([(feat.shape[3], feat.shape[2]) for feat in feats], device=device)  # [L, 2]
        if not isinstance(image_shapes, Tensor):
            image_shapes = torch.tensor([(shape[0], shape[1]) for shape in image_shapes], device=device)
        self.image_sizes = image_shapes.flip(1)  # [B, 2]
        self.num_images = len(image_shapes)
        self.cells_per_image = sum(feat.shape[2] * feat.shape[3] for feat in feats)
        cell_counts = self.level_sizes.prod(1)
        self._level_starts = cell_counts.cumsum(0) - cell_counts  # [L]
        # [B, L, 2]: the position of the last cell whose center is not on the padding.
        self._max_positions = torch.minimum(
            (self.image_sizes[:, None] - 1) // self.strides[:, None], self.level_sizes - 1
        )
        self._level_shapes = [tuple(feat.shape[2:]) for feat in feats]

    @property
    def total_cells(self) -> int:
        """B * C."""
        return self.num_images * self.cells_per_image

    def compute_valid_mask(self) -> Tensor:
        """Return [B, C]: false for the cells on an image's padding."""
        masks = []
        for (height, width), max_position in zip(self._level_shapes, self._max_positions.unbind(1), strict=True):
            valid_columns = torch.arange(width, device=max_position.device) <= max_position[:, :1]
            valid_rows = torch.arange(height, device=max_position.device) <= max_position[:, 1:]
            masks.append((valid_rows[:, :, None] & valid_columns[:, None, :]).flatten(1))
        return torch.cat(masks, dim=1)

    def get_cells(self, flat_inds: Tensor) -> Cells:
        """Return the coordinates of the cells at `flat_inds`, [K]."""
        image_offsets = flat_inds % self.cells_per_image
        level = torch.searchsorted(self._level_starts, image_offsets, right=True) - 1
        level_offsets = image_offsets - self._level_starts[level]
        width = self.level_sizes[level, 0]
        position = torch.stack([level_offsets % width, level_offsets // width], dim=1)
        return Cells(flat_inds // self.cells_per_image, level, position, (position * self.strides[level, None]).float())

    def get_neighbors(self, flat_inds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the N unique flat indices in the 3x3 neighborhoods of `flat_inds`, and [K, 9] indices into them.

        A neighbor outside its level has the index N.
        """
        cells = self.get_cells(flat_inds)
        taps = torch.arange(9, device=flat_inds.device)
        steps = torch.stack([taps % 3 - 1, taps // 3 - 1], dim=1)
        level_sizes = self.level_sizes[cells.level, None]
        position = cells.position[:, None] + steps
        is_inside = ((position >= 0) & (position < level_sizes)).all(2)
        neighbor_inds = flat_inds[:, None] + steps[:, 1] * level_sizes[..., 0] + steps[:, 0]
        unique_inds, inverse_inds = torch.where(is_inside, neighbor_inds, flat_inds[:, None]).unique(
            return_inverse=True
        )
        return unique_inds, torch.where(is_inside, inverse_inds, len(unique_inds))

    def get_level_start(self, batch_idx: Tensor, level: Tensor) -> Tensor:
        """Return the flat index of the first cell of `level` in image `batch_idx`. The arguments broadcast."""
        return batch_idx * self.cells_per_image + self._level_starts[level]

    def find_nearest_position(self, points: Tensor, batch_idx: Tensor, level: Tensor) -> Tensor:
        """Return the position, [..., 2], of the valid cell on `level` that is nearest to each of `points`."""
        position = (points / self.strides[level][..., None]).round().long()
        return torch.minimum(position.clamp(min=0), self._max_positions[batch_idx, level])

    def get_regions(self, top_left: Tensor, bottom_right: Tensor, batch_idx: Tensor, level: Tensor) -> CellRegions:
        """Return the rectangles from the cell nearest `top_left` to the cell nearest `bottom_right`, both [K, 2]."""
        start = self.find_nearest_position(top_left, batch_idx, level)
        extent = self.find_nearest_position(bottom_right, batch_idx, level) - start + 1
        level_widths = self.level_sizes[level, 0]
        start_inds = self.get_level_start(batch_idx, level) + start[:, 1] * level_widths + start[:, 0]
        return CellRegions(start_inds, extent[:, 0], level_widths, extent.prod(1))
