import pytest
import timm
import torch
from mmdet.models import ResNet
from torch import nn

from ga_plugin.models.backbone_optimization import fold_batch_norms, optimize_backbone


def randomize_statistics(backbone):
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(std=0.2)
            module.running_var.uniform_(0.5, 2)
            module.weight.data.uniform_(0.5, 1.5)
    backbone.eval()
    return backbone


@pytest.mark.parametrize(
    ('name', 'folds_all'),
    [('mmdet', True), ('mobilenetv4_conv_small_035', True), ('tf_mobilenetv3_small_075', True), ('resnetv2_18', False)],
)
@torch.no_grad()
def test_the_features_stay_the_same(name, folds_all):
    backbone = ResNet(18, base_channels=8) if name == 'mmdet' else timm.create_model(name, features_only=True)
    backbone = randomize_statistics(backbone)
    images = torch.randn(2, 3, 96, 64).contiguous(memory_format=torch.channels_last)
    expected = backbone(images)
    optimize_backbone(backbone)
    assert any(isinstance(module, nn.BatchNorm2d) for module in backbone.modules()) != folds_all
    torch.testing.assert_close(backbone(images), expected, rtol=1e-4, atol=1e-4)


class SharedOutput(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)
        self.norm = nn.BatchNorm2d(4)

    def forward(self, images):
        feats = self.conv(images)
        return [self.norm(feats) + feats]


def test_a_convolution_with_a_second_reader_is_not_folded():
    backbone = randomize_statistics(SharedOutput())
    images = torch.randn(1, 3, 8, 8)
    expected = backbone(images)
    assert fold_batch_norms(backbone) == 0
    torch.testing.assert_close(backbone(images), expected, rtol=0, atol=0)
