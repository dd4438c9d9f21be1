"""Select the cells that get an anchor."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class CellSelection:
    """The selected cells among K per image. K depends only on the size of the pyramid."""

    cell_inds: Tensor  # [B, K], distinct and ascending, among an image's C cells
    is_selected: Tensor  # [B, K]

    @classmethod
    def from_mask(cls, mask: Tensor) -> 'CellSelection':
        """Select the cells in `mask`, [B, C], so that K is C."""
        return cls(torch.arange(mask.shape[1], device=mask.device).expand_as(mask), mask)

    def to_mask(self, cells_per_image: int) -> Tensor:
        """Return the [B, C] mask of the selected cells."""
        mask = self.is_selected.new_zeros(len(self.cell_inds), cells_per_image)
        return mask.scatter(1, self.cell_inds, self.is_selected)


def select_cells(
    loc_probs: Tensor, valid_mask: Tensor, threshold: float, min_ratio: float, max_ratio: float
) -> CellSelection:
    """Select the cells whose location probability is at least `threshold`, within two bounds.

    An untrained model's probabilities all equal the prior, which is also the default threshold. Without the bounds it
    would keep either every cell or none.

    Args:
        loc_probs: [B, C].
        valid_mask: [B, C], the cells that may be selected.
        threshold: The lowest probability of a selected cell.
        min_ratio: The lowest fraction of each image's valid cells to select. It takes precedence over `max_ratio`.
        max_ratio: The highest such fraction.
    """
    loc_probs = loc_probs.masked_fill(~valid_mask, -1)
    valid_counts = valid_mask.sum(1)
    counts = torch.minimum((loc_probs >= threshold).sum(1), (valid_counts * max_ratio).long())
    counts = torch.maximum(counts, (valid_counts.float() * min_ratio).ceil().long())
    # A fixed k makes an image's selection among equal probabilities independent of the rest of its batch.
    cells_per_image = loc_probs.shape[1]
    max_percent = math.ceil(100 * max(min_ratio, max_ratio))
    k = torch.sym_min(cells_per_image, cells_per_image * max_percent // 100 + 1)
    topk_inds = loc_probs.topk(k, dim=1).indices
    # In ascending order, the cells that read the same features are neighbors, which a CPU's cache rewards.
    ranks = topk_inds.float().topk(k, dim=1, largest=False).indices
    return CellSelection(topk_inds.gather(1, ranks), ranks < counts[:, None])
