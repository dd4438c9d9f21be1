"""Groups of unequal length, stored flat so that a batch needs no Python loop.

A result whose length depends on tensor values costs a host sync, so each function here has at most one.
"""

import torch
from torch import Tensor

NO_LIMIT = -1  # as in MMDetection's max_per_img and nms_pre


def expand_counts(counts: Tensor, total_count: int | None = None) -> tuple[Tensor, Tensor]:
    """Return each item's group and its offset in the group: `counts` [2, 1] gives [0, 0, 1] and [0, 1, 0].

    Passing `total_count`, the sum of `counts`, avoids a host sync.
    """
    group_inds = torch.repeat_interleave(counts, output_size=total_count)
    group_starts = counts.cumsum(0) - counts
    return group_inds, torch.arange(len(group_inds), device=counts.device) - group_starts[group_inds]


def count_per_group(group_inds: Tensor, num_groups: int) -> Tensor:
    """Return the `bincount` of `group_inds` with length `num_groups`, without a host sync."""
    return group_inds.new_zeros(num_groups).scatter_add(0, group_inds, torch.ones_like(group_inds))


def select_topk_per_group(
    scores: Tensor,
    group_inds: Tensor,
    k: int | Tensor,
    valid_mask: Tensor | None = None,
    post_topk_mask: Tensor | None = None,
) -> Tensor:
    """Return the indices of each group's `k` highest scores, ordered by group and then by descending score.

    Args:
        scores: [N].
        group_inds: [N].
        k: One limit, one per group, or NO_LIMIT.
        valid_mask: [N]. Items outside it are removed before the top-k.
        post_topk_mask: [N]. Items outside it are removed after the top-k, so they count towards `k`.
    """
    keep_mask = post_topk_mask
    if valid_mask is not None:
        scores = scores.masked_fill(~valid_mask, -torch.inf)
        keep_mask = valid_mask if keep_mask is None else keep_mask & valid_mask
    score_order = scores.argsort(descending=True, stable=True)
    sorted_groups, group_order, ranks = _rank_within_groups(group_inds[score_order])
    if isinstance(k, int) and k == NO_LIMIT:
        k = scores.shape[0]
    order = score_order[group_order]
    is_topk = ranks < (k[sorted_groups] if isinstance(k, Tensor) else k)
    return order[is_topk if keep_mask is None else is_topk & keep_mask[order]]


def compute_random_ranks(group_inds: Tensor) -> Tensor:
    """Return [N]: each item's rank in a random permutation of its group in `group_inds`."""
    permutation = torch.randperm(len(group_inds), device=group_inds.device)
    _, group_order, ranks = _rank_within_groups(group_inds[permutation])
    return torch.empty_like(ranks).scatter_(0, permutation[group_order], ranks)


def _rank_within_groups(group_inds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sorted groups, the order that sorts them, and each sorted item's rank in its group."""
    sorted_groups, order = group_inds.sort(stable=True)
    ranks = torch.arange(order.shape[0], device=order.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return sorted_groups, order, ranks
