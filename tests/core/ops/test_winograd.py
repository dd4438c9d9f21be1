import pytest
import torch

from ga_plugin.core.grid import flatten_pyramid
from ga_plugin.core.ops import winograd
from ga_plugin.core.stems import apply_stem


@pytest.mark.parametrize('layout', [torch.contiguous_format, torch.channels_last])
def test_values_and_gradients_equal_the_direct_convolution(seed, layout, monkeypatch):
    monkeypatch.setattr(winograd, 'TILES_PER_BAND', 9)
    conv = torch.nn.Conv2d(5, 7, 3, padding=1).to(memory_format=layout)
    sizes = [*torch.randint(1, 30, (2, 2)), (1, 1)]
    feats = [torch.randn(2, 5, *size).to(memory_format=layout).requires_grad_() for size in sizes]
    output = winograd.convolve_pyramid(feats, conv.weight, conv.bias)
    expected_output = flatten_pyramid([conv(feat) for feat in feats])
    grad_output = torch.randn_like(expected_output)
    inputs = [*feats, *conv.parameters()]
    actual = [output, *torch.autograd.grad(output, inputs, grad_output)]
    expected = [expected_output, *torch.autograd.grad(expected_output, inputs, grad_output)]
    for tensor, reference in zip(actual, expected, strict=True):
        torch.testing.assert_close(tensor, reference, rtol=0, atol=3e-5 * reference.abs().max().item())


@pytest.mark.parametrize('autocast', [False, True])
def test_a_wide_stem_uses_winograd_except_under_autocast(autocast):
    conv = torch.nn.Conv2d(128, 128, 3, padding=1)
    feats = [torch.randn(1, 128, 64, 64)]
    with torch.autocast('cpu', enabled=autocast):
        actual = apply_stem(conv, feats)
        expected = flatten_pyramid([conv(feats[0]).relu()])
    assert torch.equal(actual, expected) == autocast
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
    assert actual.requires_grad
