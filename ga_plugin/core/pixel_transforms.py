"""Augment a batch's pixels on its device: random crops, mosaics of its images, and color jitter.

A mosaic takes its images from the same batch, so an image is decoded once per epoch. Each pair is (x, y).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ga_plugin.core.feature_transforms import ResizeCropTransform, sample_scale

Pair = tuple[int, int]

MOSAIC_CENTER_RANGE = (0.25, 0.75)  # of the canvas's sides
QUADRANTS = ((0, 0), (1, 0), (0, 1), (1, 1))


@dataclass(frozen=True)
class Patch:
    """A rectangle of one image, resized to a rectangle of a canvas. All values are whole pixels."""

    image_index: int
    source_start: Pair
    source_size: Pair
    start: Pair
    size: Pair

    def apply_bboxes(self, bboxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image's `bboxes`, [N, 4], on the canvas and clipped to the patch, and their visible fractions."""
        scale = self.size[0] / self.source_size[0], self.size[1] / self.source_size[1]
        offset = self.source_start[0] * scale[0], self.source_start[1] * scale[1]
        clipped, visibility = ResizeCropTransform(scale, offset, self.size).apply_bboxes(bboxes)
        return clipped + bboxes.new_tensor(self.start * 2), visibility


def sample_crop(image_index: int, image_sizes: Sequence[Pair], canvas_size: Pair, *scale_limits: float) -> Patch:
    """Draw a crop of one image. If it is smaller than the canvas, it gets a random position.

    `scale_limits` are the arguments of `sample_scale`.
    """
    source_start, source_size, size = _sample_source(image_sizes[image_index], canvas_size, scale_limits)
    return Patch(image_index, source_start, source_size, _sample_start(canvas_size, size), size)


def sample_mosaic(
    image_index: int, image_sizes: Sequence[Pair], canvas_size: Pair, *scale_limits: float
) -> list[Patch]:
    """Draw four crops that meet at a random point: one of the image `image_index`, and three of random images."""
    center = (torch.empty(2).uniform_(*MOSAIC_CENTER_RANGE) * torch.tensor(canvas_size)).long().tolist()
    image_inds = torch.randint(len(image_sizes), (len(QUADRANTS),)).tolist()
    image_inds[int(torch.randint(len(QUADRANTS), ()))] = image_index
    patches = []
    for index, (is_right, is_below) in zip(image_inds, QUADRANTS, strict=True):
        width = canvas_size[0] - center[0] if is_right else center[0]
        height = canvas_size[1] - center[1] if is_below else center[1]
        source_start, source_size, size = _sample_source(image_sizes[index], (width, height), scale_limits)
        start = center[0] - (0 if is_right else size[0]), center[1] - (0 if is_below else size[1])
        patches.append(Patch(index, source_start, source_size, start, size))
    return patches


def render_patches(images: Tensor, patches_per_canvas: Sequence[Sequence[Patch]], canvas_size: Pair) -> Tensor:
    """Return [N, 3, height, width] canvases with patches of `images`, [B, 3, H, W], and zeros elsewhere."""
    canvases = images.new_zeros(len(patches_per_canvas), *canvas_size[::-1], images.shape[1]).permute(0, 3, 1, 2)
    for canvas, patches in zip(canvases, patches_per_canvas, strict=True):
        for patch in patches:
            source = _get_rectangle(images[patch.image_index, None], patch.source_start, patch.source_size)
            resized = F.interpolate(source, patch.size[::-1], mode='bilinear')
            _get_rectangle(canvas, patch.start, patch.size).copy_(resized[0])
    return canvases


def jitter_colors(images: Tensor, strength: float) -> Tensor:
    """Vary each of the normalized `images`, [B, 3, H, W], but not its hue.

    Saturation and contrast are scaled by 1 ± `strength`, and brightness is shifted by ± `strength` standard deviations.
    """
    saturation, contrast, brightness = images.new_empty(3, len(images), 1, 1, 1).uniform_(-strength, strength)
    chroma = images - images.mean(1, keepdim=True)
    return (images + saturation * chroma) * (1 + contrast) + brightness


def _sample_source(image_size: Pair, max_size: Pair, scale_limits: Sequence[float]) -> tuple[Pair, Pair, Pair]:
    """Return the start and the size of a random rectangle of the image, and its resized size, at most `max_size`."""
    source_lengths = []
    lengths = []
    for image_length, max_length, scale in zip(image_size, max_size, sample_scale(*scale_limits), strict=True):
        lengths.append(max(1, min(round(image_length * scale), max_length)))
        source_lengths.append(max(1, min(round(lengths[-1] / scale), image_length)))
    source_size = source_lengths[0], source_lengths[1]
    return _sample_start(image_size, source_size), source_size, (lengths[0], lengths[1])


def _sample_start(outer_size: Pair, inner_size: Pair) -> Pair:
    x, y = (int(torch.randint(outer - inner + 1, ())) for outer, inner in zip(outer_size, inner_size, strict=True))
    return x, y


def _get_rectangle(pixels: Tensor, start: Pair, size: Pair) -> Tensor:
    return pixels[..., start[1] : start[1] + size[1], start[0] : start[0] + size[0]]
