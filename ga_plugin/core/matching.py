"""Match anchors to gt boxes by IoU, comparing only pairs that are near each other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ga_plugin.core.boxes import Boxes, compute_iou, compute_max_center_distance
from ga_plugin.core.ops.ragged import expand_counts

# Bounds the memory of one chunk of gt boxes, even if each of them is near every anchor.
MAX_PAIRS = 1_000_000
# Anchors are indexed in horizontal bands of this many pixels, which is about the height of a small box.
BAND_HEIGHT = 16
# IoUs with at least this ratio differ only by rounding, and count as a tie.
TIE_RATIO = 1 - 1e-6


@dataclass(frozen=True)
class MatcherConfig:
    """The thresholds of MMDetection's `MaxIoUAssigner`."""

    pos_iou_thr: float  # an anchor with at least this IoU is positive
    neg_iou_thr: float  # an anchor with less than this for every gt box is negative
    min_pos_iou: float  # a gt box's best anchors are also positive, if they reach this


@dataclass(frozen=True)
class PairOverlaps:
    """A chunk of (anchor, gt box) pairs, each field [P]. All pairs of a gt box are in the same chunk."""

    anchor_inds: Tensor
    gt_inds: Tensor
    ious: Tensor


@dataclass(frozen=True)
class Matches:
    """The label of K anchors, each field [K]. An anchor that is neither positive nor negative is ignored."""

    pos_mask: Tensor
    neg_mask: Tensor
    gt_inds: Tensor  # valid where pos_mask is true
    max_ious: Tensor  # over the gt boxes that were compared

    def add_positives(self, mask: Tensor, gt_inds: Tensor) -> 'Matches':
        """Make the anchors in `mask` positive for `gt_inds`, both [K]. An existing positive keeps its gt box."""
        gt_inds = torch.where(self.pos_mask, self.gt_inds, gt_inds)
        return Matches(self.pos_mask | mask, self.neg_mask & ~mask, gt_inds, self.max_ious)


class RunningArgmax:
    """The highest IoU so far of each of `num_anchors` anchors, and its gt box.

    Non-negative floats are ordered as their bits are, so one integer maximum over (IoU bits, gt index) finds both, and
    breaks ties the same way on every device.
    """

    def __init__(self, num_anchors: int, device: torch.device):
        self._keys = torch.zeros(num_anchors, dtype=torch.long, device=device)

    def update(self, anchor_inds: Tensor, gt_inds: Tensor, ious: Tensor) -> None:
        """Include P more pairs. Each argument is [P], and `ious` is float32."""
        self._keys.scatter_reduce_(0, anchor_inds, ious.view(torch.int32).long() << 32 | gt_inds, 'amax')

    @property
    def max_ious(self) -> Tensor:
        """[K]."""
        return (self._keys >> 32).int().view(torch.float32)

    @property
    def gt_inds(self) -> Tensor:
        """[K]."""
        return self._keys & 0xFFFFFFFF


def match_pairs(chunks: Iterable[PairOverlaps], num_anchors: int, gt_boxes: Boxes, config: MatcherConfig) -> Matches:
    """Label `num_anchors` anchors by the thresholds in `config`. A pair that is not in `chunks` has an IoU of zero."""
    device = gt_boxes.batch_idx.device
    best_matches = RunningArgmax(num_anchors, device)
    low_quality_matches = RunningArgmax(num_anchors, device)
    gt_max_ious = gt_boxes.sizes.new_zeros(len(gt_boxes))
    for pairs in chunks:
        best_matches.update(pairs.anchor_inds, pairs.gt_inds, pairs.ious)
        gt_max_ious.scatter_reduce_(0, pairs.gt_inds, pairs.ious, 'amax')
        is_gt_argmax = (pairs.ious >= TIE_RATIO * gt_max_ious[pairs.gt_inds]) & (pairs.ious >= config.min_pos_iou)
        low_quality_matches.update(pairs.anchor_inds, pairs.gt_inds * is_gt_argmax, pairs.ious * is_gt_argmax)
    has_low_quality_match = low_quality_matches.max_ious > 0
    max_ious = best_matches.max_ious
    pos_mask = has_low_quality_match | (max_ious >= config.pos_iou_thr)
    neg_mask = ~pos_mask & (max_ious < config.neg_iou_thr)
    gt_inds = torch.where(has_low_quality_match, low_quality_matches.gt_inds, best_matches.gt_inds)
    return Matches(pos_mask, neg_mask, gt_inds, max_ious)


def match_anchors(anchors: Boxes, gt_boxes: Boxes, config: MatcherConfig) -> Matches:
    """Match `anchors` of any size and position to the `gt_boxes` of their own image."""
    min_iou = min(config.pos_iou_thr, config.neg_iou_thr, config.min_pos_iou)
    return match_pairs(_iter_nearby_pairs(anchors, gt_boxes, min_iou), len(anchors), gt_boxes, config)


def _iter_nearby_pairs(anchors: Boxes, gt_boxes: Boxes, min_iou: float) -> Iterator[PairOverlaps]:
    """Yield every pair that can reach `min_iou`.

    Anchors are sorted by (image, band, x), so those near a gt box form one contiguous run in each band.
    """
    if not len(anchors):
        return
    min_center, max_center = anchors.centers.aminmax(dim=0)
    bucket_size = min_center.new_tensor([1, BAND_HEIGHT])

    def get_buckets(points: Tensor) -> Tensor:
        return ((points.clamp(min_center, max_center) - min_center) / bucket_size).long()

    num_columns, num_bands = get_buckets(max_center) + 1

    def get_sort_keys(batch_idx: Tensor, bands: Tensor, columns: Tensor) -> Tensor:
        return (batch_idx * num_bands + bands) * num_columns + columns

    anchor_columns, anchor_bands = get_buckets(anchors.centers).unbind(1)
    sorted_keys, order = get_sort_keys(anchors.batch_idx, anchor_bands, anchor_columns).sort()
    radius = compute_max_center_distance(gt_boxes.sizes, anchors.sizes.amax(0), min_center.new_tensor(min_iou))
    min_buckets = get_buckets(gt_boxes.centers - radius)
    max_buckets = get_buckets(gt_boxes.centers + radius)

    run_gt_inds, band_offsets = expand_counts(max_buckets[:, 1] - min_buckets[:, 1] + 1)
    run_batch_idx = gt_boxes.batch_idx[run_gt_inds]
    run_bands = min_buckets[run_gt_inds, 1] + band_offsets
    start_keys = get_sort_keys(run_batch_idx, run_bands, min_buckets[run_gt_inds, 0])
    end_keys = get_sort_keys(run_batch_idx, run_bands, max_buckets[run_gt_inds, 0])
    run_starts = torch.searchsorted(sorted_keys, start_keys)
    run_lengths = torch.searchsorted(sorted_keys, end_keys, right=True) - run_starts
    for run_slice, pair_count in _split_runs(run_lengths, run_gt_inds, len(gt_boxes)):
        run_inds, offsets = expand_counts(run_lengths[run_slice], pair_count)
        anchor_inds = order[run_starts[run_slice][run_inds] + offsets]
        gt_inds = run_gt_inds[run_slice][run_inds]
        center_offsets = anchors.centers.index_select(0, anchor_inds) - gt_boxes.centers.index_select(0, gt_inds)
        anchor_sizes = anchors.sizes.index_select(0, anchor_inds)
        gt_sizes = gt_boxes.sizes.index_select(0, gt_inds)
        yield PairOverlaps(anchor_inds, gt_inds, compute_iou(center_offsets, anchor_sizes, gt_sizes))


def _split_runs(run_lengths: Tensor, run_gt_inds: Tensor, num_gts: int) -> Iterator[tuple[slice, int]]:
    """Yield slices of the runs with about MAX_PAIRS pairs each, and their pair counts. No gt box spans two slices."""
    run_counts = torch.stack([torch.ones_like(run_lengths), run_lengths], 1)
    gt_counts = run_lengths.new_zeros(num_gts, 2).index_add_(0, run_gt_inds, run_counts)
    start = end = pair_count = 0
    for gt_run_count, gt_pair_count in gt_counts.tolist():
        end += gt_run_count
        pair_count += gt_pair_count
        if pair_count >= MAX_PAIRS:
            yield slice(start, end), pair_count
            start = end
            pair_count = 0
    yield slice(start, end), pair_count
