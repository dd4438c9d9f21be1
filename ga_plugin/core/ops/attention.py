"""Attention as matrix products, in chunks that fit a CPU's cache."""

import torch
import torch.nn.functional as F
from torch import Tensor

SCORES_PER_CHUNK = 2**19  # one megabyte of bfloat16


def compute_chunked_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return `scaled_dot_product_attention` of `query`, `key` and `value`, each [B, heads, N, D]."""
    chunk_size = max(1, SCORES_PER_CHUNK // key.shape[2])
    heads = (tensor.flatten(0, 1).contiguous() for tensor in (query * query.shape[3] ** -0.5, key, value))
    outputs = []
    for head_query, head_key, head_value in zip(*heads, strict=True):
        outputs += [F.linear(chunk, head_key).softmax(1) @ head_value for chunk in head_query.split(chunk_size)]
    return torch.cat(outputs).view(*query.shape[:3], -1)
