"""A pretrained backbone from timm, frozen or fine-tuned."""

from typing import cast

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from ga_plugin.errors import InputError
from ga_plugin.models.backbones.timm_network import TimmNetwork
from ga_plugin.models.precision import autocast_cpu_bfloat16
from ga_plugin.registry import MODELS
from ga_plugin.utils.setting_types import UnitFloat

REQUIRED_STRIDES = (4, 8, 16)
OPTIONAL_STRIDE = 32


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Computes feature maps at strides 4, 8 and 16, and at 32 if the network has one.

    Args:
        model_name: A model name of timm, with the tag of its weights. The network must accept any image whose sides
            are multiples of 32.
        detail_name: A network for the fine strides that the first one lacks, as a plain transformer does.
        frozen: False fine-tunes the weights.
        frozen_fraction: The leading fraction of each network's parameter tensors that fine-tuning leaves unchanged.
            Their layers need no backward pass.
        norm_eval: Batch normalization keeps its pretrained statistics during fine-tuning.
        pretrained: False initializes the weights randomly, and downloads nothing.
        use_bfloat16: Compute in bfloat16 on a CPU that supports it.
        probe: Run each network once, to reject an incompatible one and to trace its cell origins. A trained model
            is loaded with False: its RoI head stores the origins.
    """

    def __init__(
        self,
        model_name: str,
        detail_name: str = 'resnet18.tv_in1k',
        frozen: bool = True,
        frozen_fraction: UnitFloat = 0,
        norm_eval: bool = True,
        pretrained: bool = True,
        use_bfloat16: bool = True,
        probe: bool = True,
    ):
        super().__init__()
        networks = [TimmNetwork(model_name, (*REQUIRED_STRIDES, OPTIONAL_STRIDE))]
        main_strides = [spec.stride for spec in networks[0].specs]
        missing_strides = [stride for stride in REQUIRED_STRIDES if stride not in main_strides]
        if missing_strides:
            networks.insert(0, TimmNetwork(detail_name, missing_strides))
        self.specs = [spec for network in networks for spec in network.specs]
        strides = tuple(spec.stride for spec in self.specs)
        if strides[:3] != REQUIRED_STRIDES:
            raise InputError(
                f"detail_name='{detail_name}' and model_name='{model_name}' have feature maps at strides {strides}; "
                f'expected the first three to be {REQUIRED_STRIDES}.'
            )
        if probe:
            self.specs = [spec for network in networks for spec in network.probe_specs(use_bfloat16)]
        self.networks = nn.ModuleList(networks)
        self.last_spec = self.specs[-1]._replace(channels=networks[-1].last_channels)
        self.frozen = frozen
        self.pretrained = pretrained
        self.use_bfloat16 = use_bfloat16
        self.norm_eval = norm_eval
        self.requires_grad_(not frozen).eval()
        for network in networks:
            parameters = list(network.parameters())
            for parameter in parameters[: round(frozen_fraction * len(parameters))]:
                parameter.requires_grad_(False)

    def init_weights(self) -> None:
        """Load the pretrained weights. Only training calls this, so loading a trained model downloads nothing."""
        if self.pretrained:
            for network in self.networks:
                cast(TimmNetwork, network).load_pretrained()

    def train(self, mode: bool = True) -> 'TimmBackbone':
        """Stay in eval mode if `frozen` or `norm_eval`. Cached features must not depend on a batch or on dropout."""
        return super().train(mode and not self.frozen and not self.norm_eval)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of `images`, [B, 3, H, W], as `specs` describes them.

        If `frozen` and `use_bfloat16`, they are rounded to bfloat16 on every device, which halves the cache's size.
        """
        feats = []
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.frozen):
            for network in self.networks:
                with autocast_cpu_bfloat16(images.device, self.use_bfloat16, bool(network.is_transformer)):
                    feats += network(images)
        return [feat.bfloat16() for feat in feats] if self.frozen and self.use_bfloat16 else feats
