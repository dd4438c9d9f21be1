"""A Winograd convolution, for any layer that takes a `conv_cfg`."""

from torch import Tensor, nn

from ga_plugin.core.grid import unflatten_pyramid
from ga_plugin.core.ops.winograd import convolve_pyramid, should_use_winograd
from ga_plugin.registry import MODELS


@MODELS.register_module()
class WinogradConv2d(nn.Conv2d):
    """`nn.Conv2d`, with the same weights and, to float32 rounding, the same result."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `x`, [B, in_channels, H, W], to [B, out_channels, H', W'] in the memory layout of `x`."""
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        if geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, 'zeros') and should_use_winograd([x], self.weight):
            (result,) = unflatten_pyramid(convolve_pyramid([x], self.weight, self.bias), [x])
            return result.contiguous() if x.is_contiguous() else result
        return super().forward(x)
