"""Rewrite a trained backbone for inference. Its features stay the same, to float32 rounding."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

PROBE_SHAPE = (1, 3, 64, 96)
# Subclasses may transform their weights or their outputs.
CONV_TYPES = (nn.Conv2d, Conv2dSame)
NORM_TYPES = (nn.BatchNorm2d, BatchNormAct2d)
POINTWISE_GEOMETRY = ((1, 1), (1, 1), (0, 0), 1)  # kernel size, stride, padding and groups
MAX_RELATIVE_ERROR = 0.03  # of a feature map's norm; a preset's features are rounded to bfloat16


def optimize_backbone(backbone: nn.Module) -> None:
    """Apply `fold_batch_norms` to `backbone`, and run its 1x1 convolutions as matrix products."""
    fold_batch_norms(backbone)
    for name, conv in list(backbone.named_modules()):
        if type(conv) is nn.Conv2d and (conv.kernel_size, conv.stride, conv.padding, conv.groups) == POINTWISE_GEOMETRY:
            _set_submodule(backbone, name, _MatmulConv2d(conv))


class _MatmulConv2d(nn.Module):
    """On a CPU, oneDNN would reorder the weights of the 1x1 `conv` in each call."""

    def __init__(self, conv: nn.Conv2d):
        super().__init__()
        self.conv = conv

    def forward(self, feats: Tensor) -> Tensor:
        if not (feats.is_cpu and feats.is_contiguous(memory_format=torch.channels_last)):
            return self.conv(feats)
        return F.linear(feats.permute(0, 2, 3, 1), self.conv.weight.flatten(1), self.conv.bias).permute(0, 3, 1, 2)


@torch.no_grad()
def fold_batch_norms(backbone: nn.Module) -> int:
    """Fold each normalization that reads a convolution's output into it, and return their number.

    One forward pass finds the pairs. A second one verifies the result, which is undone if the features changed, as
    they do where another layer reads the same output. `backbone` must be in eval mode on the CPU.
    """
    if not any(type(module) in NORM_TYPES for module in backbone.modules()):
        return 0
    images = torch.randn(PROBE_SHAPE, generator=torch.Generator().manual_seed(0))
    try:
        expected_feats, name_pairs = _find_pairs(backbone, images)
    except (AssertionError, RuntimeError, ValueError):  # The backbone needs a larger input.
        return 0
    original_modules = {name: backbone.get_submodule(name) for pair in name_pairs for name in pair}
    for conv_name, norm_name in name_pairs:
        conv: Any = original_modules[conv_name]
        norm: Any = original_modules[norm_name]
        _set_submodule(backbone, conv_name, fuse_conv_bn_eval(conv, norm))
        _set_submodule(backbone, norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
    feat_pairs = zip(backbone(images), expected_feats, strict=True)
    if all((feat - expected).norm() <= MAX_RELATIVE_ERROR * expected.norm() for feat, expected in feat_pairs):
        return len(name_pairs)
    for name, module in original_modules.items():
        _set_submodule(backbone, name, module)
    return 0


def _find_pairs(backbone: nn.Module, images: Tensor) -> tuple[Any, list[tuple[str, str]]]:
    """Return the features of `images`, and the names of each convolution and the normalization that follows it."""
    name_pairs: list[tuple[str, str]] = []
    last_conv: dict[str, Tensor] = {}  # the output of the most recent convolution, by its name

    def record_call(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) in NORM_TYPES and module.running_mean is not None:
            name_pairs.extend((conv_name, name) for conv_name, feat in last_conv.items() if feat is inputs[0])
        last_conv.clear()
        if type(module) in CONV_TYPES:
            last_conv[name] = output

    with ExitStack() as stack:
        for name, module in backbone.named_modules():
            is_container = bool(list(module.children())) and type(module) not in NORM_TYPES
            is_inside_norm = type(backbone.get_submodule(name.rpartition('.')[0])) in NORM_TYPES
            if not is_container and not is_inside_norm:
                stack.enter_context(module.register_forward_hook(partial(record_call, name)))
        return backbone(images), name_pairs


def _set_submodule(root: nn.Module, name: str, module: nn.Module) -> None:
    parent_name, _, child_name = name.rpartition('.')
    setattr(root.get_submodule(parent_name), child_name, module)
