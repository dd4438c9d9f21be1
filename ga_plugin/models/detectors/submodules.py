"""Access the submodules of a built detector."""

from typing import Any, cast

from mmengine.model import is_model_wrapper
from torch import nn


def unwrap_model(model: nn.Module) -> nn.Module:
    """Return `model` without the wrapper that distributed training adds."""
    return cast(nn.Module, model.module) if is_model_wrapper(model) else model


def get_dense_head(model: nn.Module) -> Any:
    """Return the dense head of `model`, or None for a Fast R-CNN."""
    model = unwrap_model(model)
    return getattr(model, 'rpn_head', None) or getattr(model, 'bbox_head', None)
