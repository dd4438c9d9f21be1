"""bfloat16 autocast on CPUs that support it natively. Emulated bfloat16 is slower than float32."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from ga_plugin.core.ops.attention import compute_chunked_attention


@functools.cache
def has_cpu_feature(feature: str) -> bool:
    """Whether `feature`, 'avx512_bf16' or 'amx_tile', is usable. ONEDNN_MAX_CPU_ISA can disable it in oneDNN."""
    is_supported = getattr(torch.cpu, f'_is_{feature}_supported', None)
    return bool(is_supported and is_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@torch.compiler.assume_constant_result
def should_use_bfloat16(device: torch.device, enabled: bool) -> bool:
    """Whether `autocast_cpu_bfloat16` has an effect with these arguments."""
    return enabled and device.type == 'cpu' and has_cpu_feature('avx512_bf16')


def describe_arithmetic(device: torch.device) -> str:
    """Describe the hardware and the active settings that determine how a network's output on `device` is rounded."""
    probe = torch.zeros(1, 1, device=device)
    autocast_dtype = (probe @ probe).dtype  # float32 outside autocast
    settings: list[object] = [device.type, autocast_dtype, torch.get_float32_matmul_precision()]
    if device.type == 'cuda':
        settings += [torch.cuda.get_device_name(device), torch.backends.cudnn.allow_tf32]
    elif device.type == 'cpu':
        settings += [
            torch.backends.cpu.get_cpu_capability(),
            has_cpu_feature('avx512_bf16'),
            has_cpu_feature('amx_tile'),
        ]
        settings.append(torch.get_num_threads())  # determines the order of summation
    return repr(settings)


@contextmanager
def autocast_cpu_bfloat16(device: torch.device, enabled: bool, has_attention: bool = False) -> Iterator[None]:
    """Autocast to bfloat16 if `enabled` and `device` is a CPU that supports it. Otherwise keep the current autocast.

    `has_attention` also selects the faster attention implementation for that CPU.
    """
    with ExitStack() as stack:
        if should_use_bfloat16(device, enabled):
            stack.enter_context(torch.autocast('cpu', torch.bfloat16))
            if has_attention and _prefers_chunked_attention():
                stack.enter_context(_ChunkedAttentionMode())
        yield


@torch.compiler.assume_constant_result
def _prefers_chunked_attention() -> bool:
    return not has_cpu_feature('amx_tile') and not torch.is_grad_enabled()


class _ChunkedAttentionMode(TorchFunctionMode):
    """Without AMX, PyTorch's fused attention is no faster in bfloat16 than in float32. Explicit matmuls are."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3 and args[0].dim() == 4:
            has_options = any(isinstance(value, torch.Tensor) or value for value in kwargs.values())
            if not has_options:
                return compute_chunked_attention(*args)
        return func(*args, **kwargs)
