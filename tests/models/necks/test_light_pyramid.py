import math

import pytest
import torch

from ga_plugin.core.feature_transforms import FeatureSpec
from ga_plugin.models.necks.light_pyramid import LightPyramid

HEIGHT = 96  # an odd multiple of 32, so that the level at stride 64 is rounded up
WIDTH = 128
BACKBONE_STRIDES = pytest.mark.parametrize('strides', [(4, 8, 16), (4, 8, 16, 32)], ids=['transformer', 'cnn'])


def build_neck_and_inputs(strides, use_bfloat16=False):
    specs = [FeatureSpec(channels=stride + 4, stride=stride, origin=stride / 2) for stride in strides]
    feats = [torch.randn(2, spec.channels, HEIGHT // spec.stride, WIDTH // spec.stride) for spec in specs]
    return LightPyramid(specs, out_channels=16, use_bfloat16=use_bfloat16), feats


@BACKBONE_STRIDES
@pytest.mark.parametrize('use_bfloat16', [False, True])
def test_it_returns_four_float32_levels_and_two_unchanged_backbone_maps(strides, use_bfloat16):
    neck, feats = build_neck_and_inputs(strides, use_bfloat16)
    feats = [feat.bfloat16() for feat in feats]  # as a frozen backbone returns them
    pyramid = neck(feats)
    expected_shapes = [(2, 16, math.ceil(HEIGHT / stride), WIDTH // stride) for stride in (8, 16, 32, 64)]
    assert [level.shape for level in pyramid] == expected_shapes
    assert {level.dtype for level in pyramid} == {torch.float32}
    assert pyramid.detail_feat is feats[0]
    assert pyramid.last_feat is feats[-1]


@BACKBONE_STRIDES
def test_the_coarsest_input_reaches_every_level_of_its_own_image_only(strides):
    neck, feats = build_neck_and_inputs(strides)
    original = neck(feats)
    feats[-1][0].normal_()
    for level, original_level in zip(neck(feats), original, strict=True):
        assert not torch.allclose(level[0], original_level[0], atol=1e-3)
        torch.testing.assert_close(level[1], original_level[1])


@BACKBONE_STRIDES
def test_every_parameter_affects_the_output(strides):
    neck, feats = build_neck_and_inputs(strides)
    with torch.no_grad():
        for parameter in neck.parameters():
            parameter.normal_(std=0.5)  # a zero-initialized layer would block the gradient
    sum((level * torch.randn_like(level)).sum() for level in neck(feats)).backward()
    assert [name for name, parameter in neck.named_parameters() if not parameter.grad.any()] == []
