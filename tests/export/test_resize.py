import pytest
import torch
import torch.nn.functional as F

from ga_plugin.export.resize import resize_bicubic


@pytest.mark.parametrize('size', [(37, 37), (48, 36), (6, 22), (2, 100)])
def test_equals_pytorchs_antialiased_bicubic_interpolation(size):
    feats = torch.randn(1, 3, 37, 37)
    expected = F.interpolate(feats, size, mode='bicubic', antialias=True)
    torch.testing.assert_close(resize_bicubic(feats, size), expected, atol=1e-4, rtol=0)
