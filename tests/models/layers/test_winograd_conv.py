import torch
from mmdet.registry import MODELS


def test_an_fpn_has_the_outputs_and_gradients_of_the_standard_convolution():
    def compute_outputs(**options):
        torch.manual_seed(0)
        neck = MODELS.build(dict(type='FPN', in_channels=[4, 4], out_channels=128, num_outs=3, **options))
        neck.init_weights()
        neck.fpn_convs[0].conv.bias.data.normal_()
        x = torch.randn(2, 4, 66, 70, requires_grad=True)
        levels = neck([x, x[..., ::2, ::2]])
        return [*levels, *torch.autograd.grad(sum(level.square().mean() for level in levels), x)]

    winograd_outputs = compute_outputs(conv_cfg=dict(type='ga_plugin.WinogradConv2d'))
    standard_outputs = compute_outputs()
    assert not torch.equal(winograd_outputs[0], standard_outputs[0])
    for output, reference in zip(winograd_outputs, standard_outputs, strict=True):
        torch.testing.assert_close(output, reference, rtol=0, atol=3e-5 * reference.abs().max().item())
