"""Keep the cell origins that a RoI head was trained with in its state dict."""

from typing import Any

import torch
from torch import nn

from ga_plugin.core.feature_transforms import FeatureSpec

CELL_ORIGINS_KEY = 'cell_origins'


class BackboneFeatureHead(nn.Module):
    """Base class of a head that pools from the backbone feature maps that `detail` and `last` describe.

    Its weights are valid only for the origins that they were trained with. A state dict without `cell_origins` means
    each spec's `default_origin`, so the key is saved only if an origin differs from that.
    """

    def __init__(self, detail: FeatureSpec, last: FeatureSpec):
        super().__init__()
        self.detail_spec = detail
        self.last_spec = last

    def _get_default_origins(self) -> list[float]:
        specs = (self.detail_spec, self.last_spec)
        return [spec.origin if spec.default_origin is None else spec.default_origin for spec in specs]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        origins = [self.detail_spec.origin, self.last_spec.origin]
        if origins != self._get_default_origins():
            destination[prefix + CELL_ORIGINS_KEY] = torch.tensor(origins)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        if any(key.startswith(prefix) for key in state_dict):
            stored_origins = state_dict.pop(prefix + CELL_ORIGINS_KEY, None)
            origins = self._get_default_origins() if stored_origins is None else stored_origins.tolist()
            detail_origin, last_origin = origins
            self.detail_spec = self.detail_spec._replace(origin=detail_origin)
            self.last_spec = self.last_spec._replace(origin=last_origin)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
