import torch
import torch.nn.functional as F

from ga_plugin.core.ops import attention


def test_chunked_attention_equals_pytorch(seed, monkeypatch):
    monkeypatch.setattr(attention, 'SCORES_PER_CHUNK', 200)
    inputs = torch.randn(2, 37, 3, 4, 8).permute(2, 0, 3, 1, 4)
    torch.testing.assert_close(attention.compute_chunked_attention(*inputs), F.scaled_dot_product_attention(*inputs))
