"""Layers for [B, D, H, W] maps in channels-last layout, where an operation across channels reads contiguous memory."""

import torch.nn.functional as F
from torch import Tensor, nn


class PointwiseConv2d(nn.Linear):
    """A 1x1 convolution as a matrix product."""

    def forward(self, feats: Tensor) -> Tensor:
        return super().forward(feats.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class LayerNorm2d(nn.LayerNorm):
    """Normalizes each cell's channels, so the result does not depend on cropping, padding or the batch size."""

    def forward(self, feats: Tensor) -> Tensor:
        weight = self.weight.to(feats.dtype)
        bias = self.bias.to(feats.dtype)
        return F.layer_norm(feats.permute(0, 2, 3, 1), self.normalized_shape, weight, bias).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    """A pre-activation 3x3 convolution of `channels` with a skip connection."""

    def __init__(self, channels: int):
        super().__init__()
        self.norm = LayerNorm2d(channels)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, feats: Tensor) -> Tensor:
        return feats + self.conv(F.relu(self.norm(feats)))
