"""Locate the four edges of an object in a small RoI feature map around its coarse box.

A fully connected layer has to learn every position of every edge separately. Here each cell of the map votes for each
edge's position with shared convolutions, so a few thousand gt boxes are enough to learn accurate localization.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ga_plugin.core.layers import LayerNorm2d, ResidualBlock

ROI_SCALE = 1.5  # the RoI's sides, relative to the coarse box's
ROI_SIZE = 12  # the map's side in cells, so that eight cells span the box
PRIOR_STD = 0.2  # relative to the box's sides: the initial spread of the vote weights around each coarse edge
# The vote layer's outputs are scaled, so that a short schedule reaches sharp weights and small offsets.
WEIGHT_GAIN = 3
OFFSET_GAIN = 0.1


class BoundaryRefineHead(nn.Module):
    """Refines boxes from RoI features of `channels`, and predicts their IoU. Its layers' names are state_dict keys."""

    cell_coords: Tensor
    prior_logits: Tensor

    def __init__(self, channels: int):
        super().__init__()
        self.position = nn.Parameter(0.3 * torch.randn(1, channels, ROI_SIZE, ROI_SIZE))
        self.local = nn.Sequential(ResidualBlock(channels), ResidualBlock(channels))
        self.mixed = ResidualBlock(channels)
        self.middle = nn.Linear(channels, channels)
        self.norm = LayerNorm2d(channels)
        self.votes = nn.Linear(channels, 8)
        self.quality = nn.Sequential(nn.Linear(channels * 9, 128), nn.ReLU(), nn.Linear(128, 1))
        nn.init.normal_(self.votes.weight, std=0.01)
        nn.init.zeros_(self.votes.bias)

        coords = ((torch.arange(ROI_SIZE) + 0.5) / ROI_SIZE - 0.5) * ROI_SCALE
        # [ROI_SIZE * ROI_SIZE, 4]: (x, y, x, y) relative to the box's center and sides.
        cell_coords = torch.cartesian_prod(coords, coords).flip(1).repeat(1, 2)
        prior_logits = -(((cell_coords - torch.tensor([-0.5, -0.5, 0.5, 0.5])) / PRIOR_STD) ** 2) / 2
        self.register_buffer('cell_coords', cell_coords, persistent=False)
        self.register_buffer('prior_logits', prior_logits, persistent=False)

    def forward(self, roi_feats: Tensor, coarse_bboxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return refined boxes, [K, 4], and the logits of their IoU, [K].

        Args:
            roi_feats: [K, D, ROI_SIZE, ROI_SIZE], pooled from `coarse_bboxes` scaled by ROI_SCALE.
            coarse_bboxes: [K, 4] of (x1, y1, x2, y2).
        """
        feats = self.local(roi_feats + self.position.to(roi_feats.dtype))
        # The central features identify the target where the RoI contains several objects.
        bin_size = ROI_SIZE // 3
        context = self.middle(feats[:, :, bin_size:-bin_size, bin_size:-bin_size].mean((2, 3)))
        feats = F.relu(self.norm(self.mixed(feats + context[..., None, None])))
        vote_logits, offsets = self.votes(feats.permute(0, 2, 3, 1)).float().flatten(1, 2).split(4, dim=2)
        vote_weights = (WEIGHT_GAIN * vote_logits + self.prior_logits).softmax(1)
        edges = (vote_weights * (self.cell_coords + OFFSET_GAIN * offsets)).sum(1)
        top_left = coarse_bboxes[:, :2].repeat(1, 2)
        bottom_right = coarse_bboxes[:, 2:].repeat(1, 2)
        bboxes = (top_left + bottom_right) / 2 + edges * (bottom_right - top_left)
        iou_logits = self.quality(F.avg_pool2d(feats, bin_size).flatten(1)).float()[:, 0]
        return bboxes, iou_logits
