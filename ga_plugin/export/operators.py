"""Standard ONNX translations of the operators that PyTorch's exporter lacks or translates to a loop."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset18
from torch import Tensor

from ga_plugin.core.ops.nms import compute_batched_nms_mask
from ga_plugin.core.postprocess import INVALID_SCORE

op: Any = opset18  # its annotations do not allow the Python constants that the exporter converts
OPSET = op.version


@torch.library.custom_op('ga_plugin::nms_mask', mutates_args=())
def compute_nms_mask(bboxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Return the [G, N] mask that NMS keeps in each row of `bboxes`, [G, N, 4]. `INVALID_SCORE` marks padding."""
    group_inds = torch.arange(len(scores)).repeat_interleave(scores.shape[1])
    keep_mask = compute_batched_nms_mask(bboxes.flatten(0, 1), scores.flatten(), group_inds, iou_threshold)
    return keep_mask.view_as(scores) & (scores > INVALID_SCORE)


compute_nms_mask.register_fake(lambda bboxes, scores, iou_threshold: scores.new_empty(scores.shape, dtype=torch.bool))


def translate_embedding_bag(
    weight: Any, indices: Any, offsets: Any, scale: bool = False, mode: int = 0, sparse: bool = False,
    per_sample_weights: Any = None, include_last_offset: bool = False, padding_idx: int = -1,
) -> tuple[Any, ...]:  # fmt: skip
    """Translate `embedding_bag` for weighted sums over bags of equal size, as bilinear sampling uses it."""
    bag_count = op.Shape(offsets)
    one = op.Constant(value_ints=[1])
    bag_size = op.Max(op.Div(op.Shape(indices), op.Max(bag_count, one)), one)
    shape = op.Concat(bag_count, one, bag_size, axis=0)
    bag_weights = op.Reshape(per_sample_weights, shape, allowzero=1)
    bag_indices = op.Reshape(indices, shape, allowzero=1)
    sums = op.Squeeze(op.MatMul(bag_weights, op.Gather(weight, op.Squeeze(bag_indices, [1]))), [1])
    return sums, op.Identity(offsets), op.Identity(offsets), op.Identity(offsets)  # only backward reads the last three


def translate_searchsorted(sequence: Any, values: Any, out_int32: bool = False, right: bool = False, **_: Any) -> Any:
    """Translate `searchsorted` in a short `sequence`, by pairwise comparison."""
    is_greater = (op.GreaterOrEqual if right else op.Greater)(op.Unsqueeze(values, [-1]), sequence)
    return op.ReduceSum(op.Cast(is_greater, to=TensorProto.INT64), [-1], keepdims=0)


def translate_remainder(integers: Any, divisor: Any) -> Any:
    """Translate `remainder` for a symbolic `divisor`. The exporter's translation requires a constant."""
    return op.Mod(integers, divisor)


def translate_nms_mask(bboxes: Any, scores: Any, iou_threshold: float) -> Any:
    """Translate `compute_nms_mask`. Each row is one image of ONNX's operator, with one class."""
    iou_thr = op.Constant(value_floats=[iou_threshold])
    score_thr = op.Constant(value_floats=[INVALID_SCORE / 2])
    scores = op.Unsqueeze(scores, [1])
    selected = op.NonMaxSuppression(bboxes, scores, op.Shape(scores, start=2), iou_thr, score_thr)  # [kept, 3]
    ones = op.Expand(op.Constant(value_float=1.0), op.Shape(selected, end=1))
    is_kept = op.ScatterND(op.ConstantOfShape(op.Shape(scores)), selected, ones)
    return op.Cast(op.Squeeze(is_kept, [1]), to=TensorProto.BOOL)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._embedding_bag.default: translate_embedding_bag,
    torch.ops.aten._embedding_bag_forward_only.default: translate_embedding_bag,
    torch.ops.aten.embedding_bag.padding_idx: translate_embedding_bag,
    torch.ops.aten.remainder.Scalar: translate_remainder,
    torch.ops.aten.searchsorted.Tensor: translate_searchsorted,
    torch.ops.ga_plugin.nms_mask.default: translate_nms_mask,
}
