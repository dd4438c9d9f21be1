"""Count, on any device, the operators that a step launches and the host syncs that it would cause on a GPU."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

# Each copies a value to the host, or has a data-dependent output shape.
SYNCING_OPERATORS = {
    *('_local_scalar_dense', 'equal', 'is_nonzero', 'nonzero', 'masked_select', 'masked_scatter', 'masked_scatter_'),
    *('bincount', '_unique2', 'unique_consecutive', 'unique_dim', 'nms'),
}


@dataclass
class OperatorStats:
    """The operators of one step."""

    num_operators: int = 0  # excluding views
    host_syncs: Counter[str] = field(default_factory=Counter)  # by operator name
    output_dtypes: set[torch.dtype] = field(default_factory=set)


def count_operators(step: Callable[[], object]) -> OperatorStats:
    """Call `step` once, and return the statistics of the operators that it dispatches."""
    stats = OperatorStats()
    with _FunctionCounter(stats), _OperatorCounter(stats):
        step()
    return stats


class _FunctionCounter(TorchFunctionMode):
    """Counts `tolist` and `numpy`, which dispatch no operator on a CPU."""

    def __init__(self, stats: OperatorStats):
        super().__init__()
        self.stats = stats

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy):
            self.stats.host_syncs[func.__name__] += 1
        return func(*args, **(kwargs or {}))


class _OperatorCounter(TorchDispatchMode):
    def __init__(self, stats: OperatorStats):
        super().__init__()
        self.stats = stats

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        outputs, _ = tree_flatten(result)
        self.stats.num_operators += not func.is_view
        self.stats.output_dtypes.update(output.dtype for output in outputs if isinstance(output, Tensor))
        if name in SYNCING_OPERATORS or _has_data_dependent_shape(name, args, kwargs or {}):
            self.stats.host_syncs[name] += 1
        return result


def _has_data_dependent_shape(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name == 'repeat_interleave':
        return kwargs.get('output_size') is None
    if name not in ('index', 'index_put', 'index_put_'):
        return False
    has_bool_index = any(index is not None and index.dtype == torch.bool for index in args[1])
    return has_bool_index and (name == 'index' or args[2].numel() > 1)  # assigning a scalar is a `masked_fill`
