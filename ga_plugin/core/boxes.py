"""The boxes of a batch as one flat record, and their overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# In pixels. It keeps float32 rounding from excluding an anchor that lies exactly at the maximum distance.
DISTANCE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Boxes:
    """K axis-aligned boxes from any images of a batch."""

    centers: Tensor  # [K, 2] in pixels
    sizes: Tensor  # [K, 2] in pixels
    batch_idx: Tensor  # [K]: the image of each box

    @classmethod
    def from_xyxy_list(cls, xyxy_per_image: Sequence[Tensor]) -> 'Boxes':
        """Build from `xyxy_per_image`, which holds one [N, 4] tensor of (x1, y1, x2, y2) per image."""
        xyxy = torch.cat(list(xyxy_per_image)).float()
        counts = torch.tensor([len(bboxes) for bboxes in xyxy_per_image], device=xyxy.device)
        return cls.from_xyxy(xyxy, torch.repeat_interleave(counts, output_size=len(xyxy)))

    @classmethod
    def from_xyxy(cls, xyxy: Tensor, batch_idx: Tensor) -> 'Boxes':
        """Build from `xyxy` of [K, 4] and `batch_idx` of [K]."""
        top_left = xyxy[:, :2]
        bottom_right = xyxy[:, 2:]
        return cls((top_left + bottom_right) / 2, bottom_right - top_left, batch_idx)

    @classmethod
    def from_batch(cls, xyxy: Tensor) -> 'Boxes':
        """Build B * N boxes from `xyxy` of [B, N, 4]."""
        batch_idx = torch.arange(xyxy.shape[0], device=xyxy.device)[:, None].expand(-1, xyxy.shape[1])
        return cls.from_xyxy(xyxy.flatten(0, 1), batch_idx.flatten())

    @classmethod
    def cat(cls, *boxes_list: 'Boxes') -> 'Boxes':
        """Concatenate the records in `boxes_list`, in order."""
        return cls(
            centers=torch.cat([boxes.centers for boxes in boxes_list]),
            sizes=torch.cat([boxes.sizes for boxes in boxes_list]),
            batch_idx=torch.cat([boxes.batch_idx for boxes in boxes_list]),
        )

    def scale(self, factor: float) -> 'Boxes':
        """Return the boxes with their sizes multiplied by `factor` and their centers unchanged."""
        return Boxes(self.centers, self.sizes * factor, self.batch_idx)

    def to_xyxy(self) -> Tensor:
        """Return [K, 4] of (x1, y1, x2, y2)."""
        return torch.cat([self.centers - self.sizes / 2, self.centers + self.sizes / 2], dim=1)

    def __len__(self) -> int:
        return len(self.batch_idx)

    def __getitem__(self, index: Tensor | slice) -> 'Boxes':
        return Boxes(self.centers[index], self.sizes[index], self.batch_idx[index])


def compute_iou(center_offsets: Tensor, sizes1: Tensor, sizes2: Tensor) -> Tensor:
    """Return the IoU of boxes of `sizes1` and `sizes2` whose centers differ by `center_offsets`.

    The arguments are [..., 2] and broadcast. In this form, a box that is translated inside another keeps exactly the
    same IoU, so rounding does not break ties.
    """
    w1, h1 = sizes1.unbind(-1)
    w2, h2 = sizes2.unbind(-1)
    intersection = compute_intersection_area(center_offsets, sizes1, sizes2)
    union = w1 * h1 + w2 * h2 - intersection
    return intersection / union.clamp(min=torch.finfo(intersection.dtype).tiny)


def compute_intersection_area(center_offsets: Tensor, sizes1: Tensor, sizes2: Tensor) -> Tensor:
    """Return the intersection area. The arguments are those of `compute_iou`."""
    dx, dy = center_offsets.unbind(-1)
    w1, h1 = sizes1.unbind(-1)
    w2, h2 = sizes2.unbind(-1)
    return _compute_intersection_length(dx, w1, w2) * _compute_intersection_length(dy, h1, h2)


def _compute_intersection_length(center_offset: Tensor, length1: Tensor, length2: Tensor) -> Tensor:
    return torch.minimum((length1 + length2) / 2 - center_offset.abs(), torch.minimum(length1, length2)).clamp(min=0)


def compute_max_center_distance(gt_sizes: Tensor, max_anchor_size: Tensor, min_iou: Tensor) -> Tensor:
    """Return the largest distance per axis between an anchor's and a gt box's center that allows an IoU of `min_iou`.

    The arguments broadcast to [..., 2]. IoU is at most the IoU of the two extents along one axis, which gives two
    bounds: one for an anchor of any size, and one for anchors no larger than `max_anchor_size`.
    """
    any_size_bound = gt_sizes / (2 * min_iou.clamp(min=1e-6))
    max_size_bound = (gt_sizes + max_anchor_size) / (2 * (1 + min_iou))
    return torch.minimum(any_size_bound, max_size_bound) * (1 - min_iou) + DISTANCE_TOLERANCE
