import pytest
import torch
from mmdet.models import SingleRoIExtractor
from mmdet.registry import MODELS

from ga_plugin.models.roi_heads.roi_extractor import RoIExtractor
from tests.builders import generate_pyramid, generate_random_bboxes


@pytest.mark.parametrize('sampling_ratio', [1, 2])
def test_equals_torchvision_in_values_and_gradients(seed, sampling_ratio):
    levels = [level.requires_grad_() for level in generate_pyramid(500, 600, batch_size=2)[:4]]
    boxes = torch.cat([generate_random_bboxes(80, 560, 660) - 30, torch.tensor([[0.0, 0, 600, 500], [5, 5, 5, 5]])])
    rois = torch.cat([torch.randint(2, (82, 1)), boxes], dim=1)
    layer = dict(type='RoIAlign', output_size=7, sampling_ratio=sampling_ratio, use_torchvision=True)
    expected = SingleRoIExtractor(layer, 8, [4, 8, 16, 32])(levels, rois)
    actual = RoIExtractor(sampling_ratio=sampling_ratio)(levels, rois)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)
    output_gradient = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, levels, output_gradient) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_no_rois_give_no_features():
    assert RoIExtractor()(generate_pyramid(64, 64)[:4], torch.zeros(0, 5)).shape == (0, 8, 7, 7)


def test_a_large_roi_maps_to_its_level_in_half_precision():
    layer = dict(type='RoIAlign', output_size=1, sampling_ratio=1, use_torchvision=True)
    extractor = MODELS.build(
        dict(type='ga_plugin.SingleRoIExtractor', roi_layer=layer, out_channels=1, featmap_strides=[4, 8, 16, 32])
    )
    levels = [torch.full((1, 1, 128 >> level, 128 >> level), level, dtype=torch.half) for level in range(4)]
    assert extractor(levels, torch.tensor([[0.0, 0, 0, 300, 300]])).item() == 2  # 224 to 448 pixels
