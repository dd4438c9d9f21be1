import pytest
import timm
import torch
from safetensors.torch import save_file

from ga_plugin.errors import InputError
from ga_plugin.models import precision
from ga_plugin.models.backbones import hub_weights
from ga_plugin.models.backbones.timm_backbone import TimmBackbone


@pytest.mark.parametrize(
    ('name', 'origins'),
    [
        ('timm/resnet10t.c3_in1k', [0.5, 0.5, 0.5, 0.5]),
        # TensorFlow's 'same' pads only the right side, so each 3x3 convolution of stride 2 adds one input cell.
        ('tf_mobilenetv3_small_minimal_100.in1k', [3.5, 7.5, 15.5, 31.5]),
        ('lowformer_b0.in1k', [0.5, 0.5, 0.5, 0.5]),  # its attention branch has a strided and a transposed convolution
        ('convnext_atto.d2_in1k', [2, 4, 8, 16]),
        ('swin_tiny_patch4_window7_224.ms_in1k', [2, 4, 8, 16]),
        ('vit_tiny_patch16_224.augreg_in21k', [0.5, 0.5, 8]),
        ('vit_small_patch14_reg4_dinov2.lvd142m', [0.5, 0.5, 8]),
    ],
)
def test_each_architecture_returns_the_feature_maps_of_its_specs(name, origins):
    backbone = TimmBackbone(name)
    feats = backbone(torch.randn(2, 3, 64, 96))
    expected_shapes = [(2, spec.channels, 64 // spec.stride, 96 // spec.stride) for spec in backbone.specs]
    assert [feature_map.shape for feature_map in feats] == expected_shapes
    assert [spec.origin for spec in backbone.specs] == origins


def test_vgg_centers_each_cell_on_its_pooling_window(monkeypatch):
    monkeypatch.setitem(timm.models.vgg.cfgs, 'vgg11', [4, 'M'] * 5)  # the real widths only cost time
    assert [spec.origin for spec in TimmBackbone('vgg11.tv_in1k').specs] == [2, 4, 8, 16]


def test_the_origin_is_the_center_of_the_receptive_field():
    backbone = TimmBackbone('tf_mobilenetv3_small_minimal_100.in1k', frozen=False, use_bfloat16=False)
    images = torch.randn(1, 3, 32, 160, requires_grad=True)
    column = 5
    for feature_map, spec in zip(backbone(images)[:2], backbone.specs, strict=False):
        (gradient,) = torch.autograd.grad(feature_map[0, 0, :, column].sum(), images, retain_graph=True)
        pixel_columns = gradient.abs().sum((0, 1, 2)).nonzero()
        assert (pixel_columns.min() + pixel_columns.max() + 1) / 2 == spec.origin + column * spec.stride


@pytest.mark.parametrize(
    ('name', 'message'),
    [
        ('coat_lite_tiny.in1k', 'forward pass on an image of height=96, width=160 raised AssertionError'),
        ('legacy_xception.tf_in1k', r'have shapes \[\(128, 23, 39\).*expected \[\(128, 24, 40\)'),
    ],
)
def test_a_network_that_is_incompatible_is_rejected_when_it_is_built(name, message):
    with pytest.raises(InputError, match=f"'{name}' cannot be a backbone.*{message}"):
        TimmBackbone(name)


def test_the_probe_changes_neither_the_random_stream_nor_the_network():
    results = []
    for probe in (False, True):
        torch.manual_seed(0)
        backbone = TimmBackbone('tiny_vit_5m_224.in1k', probe=probe, use_bfloat16=False)
        for name, parameter in backbone.named_parameters():
            if name.endswith('attention_biases'):  # which a forward pass caches
                parameter.normal_()
        results.append(backbone(torch.randn(1, 3, 32, 32)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_it_computes_what_timm_does_with_the_weights_and_the_normalization_of_its_network(monkeypatch):
    reference_model = timm.create_model('test_vit.r160_in1k', dynamic_img_size=True).eval()
    save_file(reference_model.state_dict(), 'weights.safetensors')
    monkeypatch.setattr(hub_weights, 'hf_hub_download', lambda *_, **__: 'weights.safetensors')
    backbone = TimmBackbone('test_vit.r160_in1k', use_bfloat16=False)
    pixels = torch.rand(1, 3, 64, 96)
    backbone.networks[1].load_pretrained()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    last_feat = backbone((pixels - mean) / std)[-1][:, -backbone.last_spec.channels :]
    assert reference_model.pretrained_cfg['mean'] == reference_model.pretrained_cfg['std'] == (0.5, 0.5, 0.5)
    expected = reference_model.forward_features(2 * pixels - 1)[:, 1:]
    torch.testing.assert_close(last_feat.flatten(2).transpose(1, 2), expected, atol=1e-4, rtol=1e-4)


def test_a_failed_download_and_an_unknown_name_raise_input_errors(monkeypatch):
    def raise_os_error(*_, **__):
        raise OSError

    monkeypatch.setattr(hub_weights, 'hf_hub_download', raise_os_error)
    with pytest.raises(InputError, match=r"Cannot fetch 'timm/test_resnet\.r160_in1k'"):
        TimmBackbone('test_resnet.r160_in1k').init_weights()
    for name in ('resnet18x', 'resnet18.no_such_tag', 'hf-hub:some/repo'):
        with pytest.raises(InputError, match='timm has no network'):
            TimmBackbone(name)


def test_a_cpu_without_bfloat16_instructions_computes_in_float32(monkeypatch):
    monkeypatch.setattr(precision, 'has_cpu_feature', lambda _: False)
    backbone = TimmBackbone('test_resnet.r160_in1k')
    images = torch.randn(1, 3, 64, 64)
    feats = backbone(images)
    backbone.use_bfloat16 = False
    torch.testing.assert_close(feats, [feat.bfloat16() for feat in backbone(images)], rtol=0, atol=0)
