"""Replay a function with static shapes as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

TensorFunction = Callable[..., Sequence[Tensor]]

MAX_GRAPHS = 8  # Each holds its intermediate tensors. Inputs of further shapes run eagerly.
WARMUP_CALLS = 2  # cuDNN and cuBLAS must select their kernels before a capture


def trace_function(function: TensorFunction, inputs: Sequence[Tensor]) -> TensorFunction:
    """Return the operators that `function` runs for the shapes of `inputs`.

    Tensors that `function` builds from Python values become constants on the device. A capture cannot copy them there.
    """
    return make_fx(lambda *tensors: tuple(function(*tensors)))(*inputs)


class CudaGraphCache:
    """Calls `function`, which maps tensors to tensors, through one CUDA graph for each set of input shapes."""

    def __init__(self, function: TensorFunction):
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], TensorFunction] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs and len(self._graphs) < MAX_GRAPHS:
            self._graphs[shapes] = _CudaGraph(trace_function(self._function, inputs), inputs)
        return self._graphs.get(shapes, self._function)(*inputs)


class _CudaGraph:
    def __init__(self, function: TensorFunction, inputs: Sequence[Tensor]):
        self._function = function  # It owns constants that the graph reads.
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(inputs[0].device):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARMUP_CALLS):
                    function(*self._inputs)
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(self._graph, stream=stream):
                self._outputs = function(*self._inputs)

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return [output.clone() for output in self._outputs]
