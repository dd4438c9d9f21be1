"""Non-maximum suppression within groups: with static shapes, and with torchvision for any number of boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import nms

from ga_plugin.core.ops.overlap import compute_overlap_matrix
from ga_plugin.core.ops.ragged import NO_LIMIT

# The boxes that are resolved together. Larger matrices leave a CPU's cache, and smaller ones cost a GPU more launches.
CPU_BLOCK_SIZE = 320
GPU_BLOCK_SIZE = 2048
# Round r is exact for each box whose chain of higher-scoring overlaps within its block has at most r links. After an
# odd round, no two kept boxes overlap.
ROUND_COUNT = 15
# The static NMS packs a row as x1, y1, x2, y2, its group, and 1.0 if it is valid or kept.
GROUP_COLUMN = 4
FLAG_COLUMN = 5
# The coordinate trick lays the groups out in rows of this many. In one row, float32 would round the last groups' boxes.
GROUPS_PER_ROW = 32


def compute_static_nms_mask(
    bboxes: Tensor, group_inds: Tensor, valid_mask: Tensor, iou_threshold: float, max_kept: int = NO_LIMIT
) -> Tensor:
    """Return the [B, N] mask of the boxes that NMS keeps, by matrix products as in Cluster-NMS (Zheng et al., 2020).

    No shape and no branch depends on a tensor's values.

    Args:
        bboxes: [B, N, 4], by descending score.
        group_inds: [B, N]. A box suppresses only boxes of its own group.
        valid_mask: [B, N]. Other boxes are neither kept nor suppress any.
        iou_threshold: A box is suppressed if its IoU with a kept box before it exceeds this.
        max_kept: The mask is exact only up to this many kept boxes per image, which makes the time linear in N.
    """
    rows = torch.cat([bboxes, group_inds[..., None].float(), valid_mask[..., None].float()], dim=2)
    blocks: Sequence[Tensor] = [rows]
    if isinstance(rows.shape[1], int):  # otherwise symbolic, as during export, which cannot unroll the loop then
        blocks = rows.split(CPU_BLOCK_SIZE if bboxes.is_cpu else GPU_BLOCK_SIZE, dim=1)
    keep_flags = []
    previous_rows = None
    with torch.autocast(bboxes.device.type, enabled=False):
        for block in blocks:
            is_free = block[:, None, :, FLAG_COLUMN]  # [B, 1, block size]
            if previous_rows is not None:
                previous_rows = _select_kept_rows(previous_rows, max_kept)
                is_previous_kept = previous_rows[:, None, :, FLAG_COLUMN]
                is_free = (is_free - is_previous_kept @ _find_conflicts(previous_rows, block, iou_threshold)).relu_()
            conflicts = _find_conflicts(block, block, iou_threshold).triu_(1)
            is_kept = is_free
            for _ in range(ROUND_COUNT):
                is_kept = torch.baddbmm(is_free, is_kept, conflicts, alpha=-1).relu_()
            keep_flags.append(is_kept[:, 0])
            block = torch.cat([block[..., :FLAG_COLUMN], is_kept.mT], dim=2)
            previous_rows = block if previous_rows is None else torch.cat([previous_rows, block], dim=1)
    return torch.cat(keep_flags, dim=1) > 0


def _find_conflicts(rows1: Tensor, rows2: Tensor, iou_threshold: float) -> Tensor:
    """Return [B, N, M]: 1.0 where two rows have the same group and overlap."""
    is_same_group = (rows1[:, :, None, GROUP_COLUMN] - rows2[:, None, :, GROUP_COLUMN]).eq_(0)
    return compute_overlap_matrix(rows1[..., :4], rows2[..., :4], iou_threshold).mul_(is_same_group)


def _select_kept_rows(rows: Tensor, max_kept: int) -> Tensor:
    """Return at most `max_kept` of `rows`: the first kept ones, and then others."""
    count = rows.shape[1]
    if max_kept == NO_LIMIT or count <= max_kept:
        return rows
    priorities = rows[..., FLAG_COLUMN] * torch.arange(count, 0, -1, device=rows.device)
    return rows.gather(1, priorities.topk(max_kept, dim=1).indices[..., None].expand(-1, -1, rows.shape[2]))


def compute_batched_nms_mask(bboxes: Tensor, scores: Tensor, group_inds: Tensor, iou_threshold: float) -> Tensor:
    """Return the [N] mask of the `bboxes`, [N, 4], that NMS keeps within each of `group_inds`, [N].

    On a CPU the time of one NMS call is quadratic in its boxes, and on a GPU each call is a host sync.
    """
    compute_mask = _compute_nms_mask_per_group if bboxes.is_cpu else compute_nms_mask_with_offsets
    return compute_mask(bboxes, scores, group_inds, iou_threshold)


def compute_nms_mask_with_offsets(bboxes: Tensor, scores: Tensor, group_inds: Tensor, iou_threshold: float) -> Tensor:
    """`compute_batched_nms_mask` in one call, by translating each group to its own area. `bboxes` must be >= 0."""
    group_positions = torch.stack([group_inds % GROUPS_PER_ROW, group_inds // GROUPS_PER_ROW], dim=1).repeat(1, 2)
    offsets = group_positions * (bboxes.amax() + 1 if len(bboxes) else 0)
    return _build_keep_mask(scores, nms(bboxes + offsets, scores, iou_threshold))


def _compute_nms_mask_per_group(bboxes: Tensor, scores: Tensor, group_inds: Tensor, iou_threshold: float) -> Tensor:
    sorted_groups, order = group_inds.sort(stable=True)
    counts = sorted_groups.unique_consecutive(return_counts=True)[1].tolist() or [0]
    groups = zip(order.split(counts), bboxes[order].split(counts), scores[order].split(counts), strict=True)
    keep_inds = [inds[nms(group_bboxes, group_scores, iou_threshold)] for inds, group_bboxes, group_scores in groups]
    return _build_keep_mask(scores, torch.cat(keep_inds))


def _build_keep_mask(scores: Tensor, keep_inds: Tensor) -> Tensor:
    return torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, keep_inds, True)
