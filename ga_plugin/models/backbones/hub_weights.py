"""Pretrained weights from the Hugging Face hub, downloaded once and cached."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from mmengine.logging import print_log
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn

from ga_plugin.errors import InputError
from ga_plugin.registry import WEIGHT_INITIALIZERS

WEIGHTS_FILE = 'model.safetensors'


class PinnedWeights(NamedTuple):
    """A commit of a hub repository, and the SHA-256 of `WEIGHTS_FILE` in that commit."""

    revision: str
    sha256: str


# Every repository that a packaged config uses. Any other is read at its main branch.
PINNED_WEIGHTS = {
    'timm/mobilenetv4_conv_small.e2400_r224_in1k': PinnedWeights(
        '331fb803779522b685cf942e15f914fb6741c1eb', '7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4'
    ),
    'timm/resnet18.tv_in1k': PinnedWeights(
        'bbd144b3e5565108aad885f145491d11bc6ce807', '694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81'
    ),
    'timm/resnet50.tv_in1k': PinnedWeights(
        '78f3ecfdb38e06d9b8397f662e7ab8fee96026fa', '5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888'
    ),
    'timm/vit_small_patch14_reg4_dinov2.lvd142m': PinnedWeights(
        'c04b5193082a8d5b0c4856c7937384a48136c5de', 'dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d'
    ),
}


@WEIGHT_INITIALIZERS.register_module()
class HubWeights:
    """An `init_cfg` that loads a backbone's weights from the hub repository `repo`."""

    def __init__(self, repo: str):
        self.repo = repo

    def __call__(self, module: nn.Module) -> None:
        weights = load_file(fetch_weights(self.repo, ' To train from scratch, set model.backbone.init_cfg=None.'))
        for name, tensor in module.state_dict().items():
            shape = tuple(weights[name].shape) if name in weights else None
            if shape != tensor.shape:
                raise InputError(
                    f"The weights in '{self.repo}' do not fit the backbone: '{name}' has shape {shape}; "
                    f'expected {tuple(tensor.shape)}.'
                )
        module.load_state_dict(weights, strict=False)  # the classifier's weights are unused
        print_log(f'Initialized the backbone from {self.repo}', logger='current')


def fetch_weights(repo: str, error_hint: str = '') -> str:
    """Return the path of the weights of `repo`. A cached file causes no request. `error_hint` ends a download error."""
    path = _find_cached_weights(repo) or _download_weights(repo, error_hint)
    try:
        with safe_open(path, 'pt'):
            return path
    except SafetensorError as error:
        raise InputError(
            f"'{Path(path).resolve()}', the cached weights of '{repo}', is not a valid safetensors file ({error}). "
            'Delete it to download it again.'
        ) from error


def _get_revision(repo: str) -> str:
    return PINNED_WEIGHTS[repo].revision if repo in PINNED_WEIGHTS else 'main'


def _find_cached_weights(repo: str) -> str | None:
    path = try_to_load_from_cache(repo, WEIGHTS_FILE, revision=_get_revision(repo))
    if isinstance(path, str):
        return path
    # A commit that changes only the model card has the same weights, and must stay usable offline.
    path = try_to_load_from_cache(repo, WEIGHTS_FILE, revision='main')
    if repo in PINNED_WEIGHTS and isinstance(path, str):
        sha256 = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        if sha256 == PINNED_WEIGHTS[repo].sha256:
            return path
    return None


def _download_weights(repo: str, error_hint: str) -> str:
    revision = _get_revision(repo)
    try:
        return hf_hub_download(repo, WEIGHTS_FILE, revision=revision)
    except Exception as error:  # the hub's transports (requests, httpx, Xet) have no common exception class
        raise InputError(
            f"Cannot fetch '{repo}' at revision {revision} from huggingface.co ({type(error).__name__}). Try again, "
            f"copy the hub's cache from another machine, or set HF_ENDPOINT to a mirror.{error_hint}"
        ) from error
