"""Draw each image's training samples from the matched anchors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ga_plugin.core.matching import Matches
from ga_plugin.core.ops.ragged import compute_random_ranks, count_per_group, select_topk_per_group


@dataclass(frozen=True)
class BalancedSampler:
    """MMDetection's `RandomSampler` for a whole batch at once."""

    num: int  # samples per image
    pos_fraction: float  # an upper bound; negatives fill the rest
    instance_balanced: bool = False  # sample round-robin over the gt boxes, so that each gets positives
    neg_pos_ub: float = -1  # the most negatives per positive, or in an image with none; negative for no limit

    def __call__(self, matches: Matches, batch_idx: Tensor, num_images: int) -> tuple[Tensor, Tensor]:
        """Return the indices of the positive and of the negative samples. `batch_idx` is [K], as `matches` is."""
        pos_inds = self.sample_positives(batch_idx, matches.gt_inds, matches.pos_mask)
        pos_counts = count_per_group(batch_idx[pos_inds], num_images)
        neg_counts = self.num - pos_counts
        if self.neg_pos_ub >= 0:
            neg_counts = torch.minimum(neg_counts, (self.neg_pos_ub * pos_counts.clamp(min=1)).long())
        neg_inds = select_topk_per_group(_draw_priorities(batch_idx), batch_idx, neg_counts, matches.neg_mask)
        return pos_inds, neg_inds

    def sample_positives(self, batch_idx: Tensor, gt_inds: Tensor, pos_mask: Tensor | None = None) -> Tensor:
        """Return the indices of the positive samples. Each argument is [K]; with no `pos_mask`, all are positive."""
        ranks: Tensor | int = 0
        if self.instance_balanced:
            ranks = compute_random_ranks(gt_inds if pos_mask is None else gt_inds.masked_fill(~pos_mask, -1))
        max_count = int(self.num * self.pos_fraction)
        return select_topk_per_group(_draw_priorities(batch_idx) - ranks, batch_idx, max_count, pos_mask)


def _draw_priorities(batch_idx: Tensor) -> Tensor:
    return torch.rand(len(batch_idx), device=batch_idx.device)
