"""Cache a frozen backbone's features, so that each image passes through the backbone once."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

import safetensors.torch
import torch
from torch import Tensor

from ga_plugin.models.precision import describe_arithmetic
from ga_plugin.utils.cache_store import CacheStore


def compute_digest(text: str, tensors: Iterable[Tensor]) -> str:
    """Return the SHA-256 hex digest of `text` and of each tensor's shape, dtype and values."""
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(repr((tuple(tensor.shape), tensor.dtype)).encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class FeatureCache:
    """Memoize `compute_features` in `store`, keyed by the pixels, `backbone_digest` and the active arithmetic.

    Args:
        compute_features: Maps an image of [3, H, W] to feature maps of [D, h, w].
        backbone_digest: Identifies the weights and the code of `compute_features`.
        store: Holds the entries.
    """

    def __init__(self, compute_features: Callable[[Tensor], Sequence[Tensor]], backbone_digest: str, store: CacheStore):
        self.compute_features = compute_features
        self.backbone_digest = backbone_digest
        self.store = store
        self.hit_count = 0
        self.miss_count = 0

    def __call__(self, image: Tensor) -> Sequence[Tensor]:
        """Return the feature maps of `image`. Tensors are hashed and stored in channels-last order."""
        # Described per call: with --amp, training steps run under autocast and validation does not.
        arithmetic = describe_arithmetic(image.device)
        key = compute_digest(self.backbone_digest + arithmetic, [image.permute(1, 2, 0)])
        payload = self.store.read(key)
        if payload is not None:
            self.hit_count += 1
            tensors = safetensors.torch.load(payload)
            return [tensors[str(level)].to(image.device).permute(2, 0, 1) for level in range(len(tensors))]
        self.miss_count += 1
        feats = self.compute_features(image)
        tensors = {str(level): feat.permute(1, 2, 0).cpu().contiguous() for level, feat in enumerate(feats)}
        self.store.write(key, safetensors.torch.save(tensors))
        return feats
