"""Resize and crop an image's feature maps, so that cached features can be augmented."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ga_plugin.core.ops.bilinear import compute_bilinear_taps

SIZE_DIVISOR = 32  # in pixels: the coarsest stride of a backbone
MIN_VISIBILITY = 0.4  # a box with less of its area inside a crop is ignored


class FeatureSpec(NamedTuple):
    """The geometry of one feature map of a backbone."""

    channels: int
    stride: int
    origin: float  # the pixel coordinate that the first cell is centered on
    default_origin: float | None = None  # the origin of a checkpoint that stores none; None means `origin`


def sample_scale(max_zoom: float, max_stretch: float) -> tuple[float, float]:
    """Draw (x, y) factors: a log-uniform zoom within `max_zoom`, from which each deviates by up to `max_stretch`."""
    zoom_sample, stretch_sample = torch.rand(2).tolist()
    zoom = max_zoom ** (2 * zoom_sample - 1)
    stretch = max_stretch ** (2 * stretch_sample - 1)
    return zoom * stretch, zoom / stretch


def round_up_size(length: float) -> int:
    """Return the smallest multiple of `SIZE_DIVISOR` that is at least `length`."""
    return math.ceil(length / SIZE_DIVISOR) * SIZE_DIVISOR


@dataclass(frozen=True)
class ResizeCropTransform:
    """Scales an image by `scale`, and crops `size` pixels from `offset`. Each pair is (x, y)."""

    scale: tuple[float, float]
    offset: tuple[float, float]
    size: tuple[int, int]

    @classmethod
    def sample(cls, width: int, height: int, max_zoom: float, max_stretch: float, crop: float) -> 'ResizeCropTransform':
        """Draw a random transform for an image of `width` x `height`.

        `crop` is the crop's maximum side, as a fraction of the image's longer side.
        """
        scale = sample_scale(max_zoom, max_stretch)
        x_sample, y_sample = torch.rand(2).tolist()
        scaled_width = width * scale[0]
        scaled_height = height * scale[1]
        max_side = round_up_size(crop * max(width, height))
        crop_width = max(1, min(int(scaled_width), max_side))
        crop_height = max(1, min(int(scaled_height), max_side))
        offset = x_sample * (scaled_width - crop_width), y_sample * (scaled_height - crop_height)
        return cls(scale, offset, (crop_width, crop_height))

    def apply_features(self, feat: Tensor, spec: FeatureSpec) -> Tensor:
        """Return [D, h, w] of the crop, sampled bilinearly from `feat` of [D, H, W] with the geometry `spec`."""
        feat_size = feat.shape[:0:-1]
        width, height, start_index = torch.tensor([*feat_size, 0], device=feat.device)
        coords = []
        for scale, offset, size, length in zip(self.scale, self.offset, self.size, feat_size, strict=True):
            cells = torch.arange(round_up_size(size) // spec.stride, device=feat.device)
            pixels = (cells * spec.stride + spec.origin + offset) / scale
            coords.append(((pixels - spec.origin) / spec.stride).clamp(0, length - 1))
        x, y = coords
        tap_inds, weights = compute_bilinear_taps(x[None], y[:, None], width, height, start_index)
        flat_feat = feat.permute(1, 2, 0).flatten(0, 1)
        weights = weights.view(-1, 4).to(feat.dtype)
        sampled = F.embedding_bag(tap_inds.view(-1, 4), flat_feat, per_sample_weights=weights, mode='sum')
        return sampled.view(len(y), len(x), -1).permute(2, 0, 1)

    def apply_bboxes(self, bboxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return `bboxes`, [N, 4], transformed and clipped to the crop, and their [N] visible area fractions."""
        scale, offset, size = bboxes.new_tensor([self.scale * 2, self.offset * 2, self.size * 2])
        transformed = bboxes * scale - offset
        clipped = torch.minimum(transformed.clamp(min=0), size)
        visible_areas = (clipped[:, 2:] - clipped[:, :2]).prod(1)
        areas = (transformed[:, 2:] - transformed[:, :2]).prod(1)
        return clipped, visible_areas / areas.clamp(min=torch.finfo(areas.dtype).tiny)
