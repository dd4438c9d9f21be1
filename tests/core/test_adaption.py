import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import deform_conv2d

from ga_plugin.core import adaption
from ga_plugin.core.adaption import AnchorSpans, FeatureAdaption
from ga_plugin.core.grid import PyramidGrid, flatten_pyramid
from tests.builders import STRIDES, generate_pyramid


@pytest.mark.parametrize(('groups', 'dilation'), [(1, 1), (4, 1), (4, 3)])
def test_equals_dense_deformable_convolution_in_values_and_gradients(seed, groups, dilation):
    feats = [feat.requires_grad_() for feat in generate_pyramid(70, 100, batch_size=2)]
    shape_maps = [
        3 * feat for feat in generate_pyramid(70, 100, batch_size=2, channels=2)
    ]  # some sampling points are outside the map
    grid = PyramidGrid(feats, STRIDES, [(70, 100)] * 2)
    layer = FeatureAdaption(8, 6, groups, dilation)
    flat_inds = torch.randperm(grid.total_cells)[:400]

    sparse = layer(flatten_pyramid(feats), grid, flat_inds, flatten_pyramid(shape_maps))
    dense_maps = [
        deform_conv2d(
            feat, layer.conv_offset(shape), layer.conv_adaption.weight, padding=dilation, dilation=dilation
        ).relu()
        for feat, shape in zip(feats, shape_maps, strict=True)
    ]
    dense = flatten_pyramid(dense_maps)[flat_inds]

    torch.testing.assert_close(sparse, dense, atol=1e-5, rtol=1e-5)
    grad_output = torch.randn_like(dense)
    inputs = [*feats, *layer.parameters()]
    expected = torch.autograd.grad(dense, inputs, grad_output)
    torch.testing.assert_close(torch.autograd.grad(sparse, inputs, grad_output), expected, atol=1e-4, rtol=1e-4)


def test_without_offsets_equals_a_regular_convolution_across_chunks(monkeypatch):
    monkeypatch.setattr(adaption, 'CHUNK_FLOATS', 1000)
    feats = generate_pyramid(40, 50)
    grid = PyramidGrid(feats, STRIDES, [(40, 50)])
    layer = FeatureAdaption(8, 6, None)
    with torch.no_grad():
        sparse = layer(flatten_pyramid(feats), grid, torch.arange(grid.total_cells), None)
    dense = flatten_pyramid([F.conv2d(feat, layer.conv_adaption.weight, padding=1).relu() for feat in feats])
    torch.testing.assert_close(sparse, dense)


def test_offsets_initialized_from_shape_scale_with_anchor_width_and_height():
    feats = generate_pyramid(40, 50)
    grid = PyramidGrid(feats, STRIDES, [(40, 50)])
    layer = FeatureAdaption(8, 6, 2, dilation=2)
    layer.init_offsets_from_shape(shape_std=0.5)
    shape_preds = torch.tensor([2.0, -1]).expand(grid.total_cells, 2)  # a dilation of 2 becomes 4 in x and 1 in y
    sparse = layer(flatten_pyramid(feats), grid, torch.arange(grid.total_cells), shape_preds)
    dense_maps = [F.conv2d(feat, layer.conv_adaption.weight, padding=(1, 4), dilation=(1, 4)).relu() for feat in feats]
    torch.testing.assert_close(sparse, flatten_pyramid(dense_maps))


def test_spans_scale_each_groups_sampling_points_to_the_anchor():
    feats = generate_pyramid(80, 100)
    grid = PyramidGrid(feats, STRIDES, [(80, 100)])
    layer = FeatureAdaption(8, 6, 2, spans=AnchorSpans((0.5, 1), 8, 0.5))
    shape = (2 * torch.tensor([2, 0.5]).log()).expand(grid.total_cells, 2)  # anchors of 16 x 4 cells
    sparse = layer(flatten_pyramid(feats), grid, torch.arange(grid.total_cells), shape)

    def convolve_groups(feat):
        groups = zip(feat.chunk(2, 1), layer.conv_adaption.weight.chunk(2, 1), [(1, 4), (2, 8)], strict=True)
        return sum(
            F.conv2d(group_feat, weight, padding=dilation, dilation=dilation) for group_feat, weight, dilation in groups
        ).relu()

    torch.testing.assert_close(sparse, flatten_pyramid([convolve_groups(feat) for feat in feats]))
