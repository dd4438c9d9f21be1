"""From scored boxes to each image's proposals or detections.

Shapes: B images, K scored boxes per image, N results per image.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ga_plugin.core.grid import PyramidGrid
from ga_plugin.core.ops.nms import compute_batched_nms_mask, compute_static_nms_mask
from ga_plugin.core.ops.ragged import NO_LIMIT, count_per_group, select_topk_per_group

# The static NMS has one N x N matrix for a symbolic N. Above this bound on N, export pads the rows to the bound.
MAX_SYMBOLIC_ROWS = 5000
INVALID_SCORE = -1.0  # below every score


@dataclass(frozen=True)
class PostprocessConfig:
    """The keys of an MMDetection `test_cfg`."""

    nms_pre: int  # candidates per level; all of them if not positive
    iou_threshold: float
    min_bbox_size: float  # both sides must exceed this; a negative value also keeps empty boxes
    max_per_img: int  # or NO_LIMIT
    score_thr: float = 0  # a detection's score must exceed this


@dataclass(frozen=True)
class DetectionBatch:
    """Boxes with a fixed number of rows per image. In a result, the valid rows come first, by descending score."""

    bboxes: Tensor  # [B, N, 4] of (x1, y1, x2, y2)
    scores: Tensor  # [B, N]
    labels: Tensor  # [B, N]; for candidate proposals, their levels
    valid_mask: Tensor  # [B, N]; the other rows are padding

    @classmethod
    def from_lists(
        cls, bboxes: Sequence[Tensor], scores: Sequence[Tensor], labels: Sequence[Tensor]
    ) -> 'DetectionBatch':
        """Pad the tensors of each image to the longest."""
        masks = [torch.ones_like(image_scores, dtype=torch.bool) for image_scores in scores]
        return cls(*(pad_sequence(list(tensors), batch_first=True) for tensors in (bboxes, scores, labels, masks)))

    def select_rows(self, inds: Tensor) -> 'DetectionBatch':
        """Return the rows `inds`, [B, N], of each image."""
        bboxes = self.bboxes.gather(1, inds[..., None].expand(-1, -1, 4))
        return DetectionBatch(
            bboxes, *(tensor.gather(1, inds) for tensor in (self.scores, self.labels, self.valid_mask))
        )

    def select_topk(self, k: int) -> 'DetectionBatch':
        """Return each image's `k` best valid rows, or all for NO_LIMIT."""
        row_count = self.scores.shape[1] if k == NO_LIMIT else torch.sym_min(k, self.scores.shape[1])
        return self.select_rows(torch.where(self.valid_mask, self.scores, INVALID_SCORE).topk(row_count, dim=1).indices)

    def pad_rows(self, row_count: int) -> 'DetectionBatch':
        """Return the batch, which has at most `row_count` rows per image, with exactly that many."""
        rows = torch.arange(row_count, device=self.scores.device)
        last_row = self.scores.shape[1] - 1
        return self.select_rows(rows.clamp(max=last_row).expand(len(self.scores), -1)).restrict(rows <= last_row)

    def restrict(self, mask: Tensor) -> 'DetectionBatch':
        """Return the batch in which only the rows in `mask`, [B, N], stay valid."""
        return replace(self, valid_mask=self.valid_mask & mask)


def filter_proposals(grid: PyramidGrid, candidates: DetectionBatch, config: PostprocessConfig) -> DetectionBatch:
    """Clip the K `candidates` of each image, apply NMS within each level, and keep the best. All shapes are static."""
    candidates = candidates.select_topk(NO_LIMIT)
    if config.nms_pre > 0:
        candidates = _select_topk_per_level(candidates, len(grid.strides), config.nms_pre)
    bboxes = clip_bboxes(grid, candidates.bboxes)
    candidates = replace(candidates, bboxes=bboxes).restrict(has_min_size(bboxes, config.min_bbox_size))
    proposals = apply_static_nms(candidates, config)
    return replace(proposals, labels=torch.zeros_like(proposals.labels))


def _select_topk_per_level(candidates: DetectionBatch, num_levels: int, k: int) -> DetectionBatch:
    """Keep the first `k` of each level among `candidates`, which are sorted by score."""
    levels = torch.arange(num_levels, device=candidates.labels.device)
    level_counts = (candidates.labels[:, None] == levels[:, None]).float().cumsum(2)
    candidates = candidates.restrict(level_counts.gather(1, candidates.labels[:, None])[:, 0] <= k)
    row_count = candidates.scores.shape[1]
    limit = num_levels * k
    if isinstance(row_count, int):
        return candidates.select_topk(limit) if row_count > limit else candidates
    candidates = candidates.select_topk(limit)
    return candidates.pad_rows(limit) if limit > MAX_SYMBOLIC_ROWS else candidates


def apply_static_nms(candidates: DetectionBatch, config: PostprocessConfig) -> DetectionBatch:
    """Apply NMS within each label to `candidates`, which are sorted by score, and keep `config.max_per_img`."""
    keep_mask = compute_static_nms_mask(
        candidates.bboxes, candidates.labels, candidates.valid_mask, config.iou_threshold, config.max_per_img
    )
    return candidates.restrict(keep_mask).select_topk(config.max_per_img)


def filter_detections(
    grid: PyramidGrid, bboxes: Tensor, scores: Tensor, batch_idx: Tensor, level: Tensor, config: PostprocessConfig
) -> DetectionBatch:
    """Filter a one-stage head's boxes, whose number per image varies: a box is a candidate for each class.

    `bboxes` is [K, 4] and `scores` is [K, classes], over all images. `batch_idx` and `level` are [K].
    """
    bboxes = torch.minimum(bboxes.clamp(min=0), grid.image_sizes.repeat(1, 2)[batch_idx])
    nms_pre = config.nms_pre if config.nms_pre > 0 else NO_LIMIT
    level_groups = batch_idx * len(grid.strides) + level
    size_mask = has_min_size(bboxes, config.min_bbox_size)
    bbox_inds = select_topk_per_group(scores.amax(1), level_groups, nms_pre, post_topk_mask=size_mask)
    rows, labels = (scores[bbox_inds] > config.score_thr).nonzero().unbind(1)
    bbox_inds = bbox_inds[rows]
    bboxes = bboxes[bbox_inds]
    batch_idx = batch_idx[bbox_inds]
    class_groups = batch_idx * scores.shape[1] + labels
    scores = scores[bbox_inds, labels]
    keep_mask = compute_batched_nms_mask(bboxes, scores, class_groups, config.iou_threshold)
    keep_inds = select_topk_per_group(scores, batch_idx, config.max_per_img, keep_mask)
    counts = count_per_group(batch_idx[keep_inds], grid.num_images).tolist()
    return DetectionBatch.from_lists(*(tensor[keep_inds].split(counts) for tensor in (bboxes, scores, labels)))


def clip_bboxes(grid: PyramidGrid, bboxes: Tensor) -> Tensor:
    """Clip `bboxes`, [B, N, 4], to the unpadded sizes of their images."""
    return torch.minimum(bboxes.clamp(min=0), grid.image_sizes.repeat(1, 2)[:, None].float())


def has_min_size(bboxes: Tensor, min_size: float) -> Tensor:
    """Return [...]: whether both sides of `bboxes`, [..., 4], exceed `min_size`."""
    widths, heights = (bboxes[..., 2:] - bboxes[..., :2]).unbind(-1)
    return torch.minimum(widths, heights) > min_size
