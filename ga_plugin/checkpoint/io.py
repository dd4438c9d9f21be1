"""Read any checkpoint without executing code, and write inference checkpoints as safetensors."""

import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from mmengine.runner import CheckpointLoader

from ga_plugin.checkpoint.restricted_unpickler import load_weights_only
from ga_plugin.checkpoint.saved_settings import Settings, extract_inference_settings, format_settings, parse_settings
from ga_plugin.errors import InputError
from ga_plugin.utils.compat import patch_torch_load
from ga_plugin.utils.files import FORMAT_KEY, check_format_version, write_atomic

# In mmengine's layout: `state_dict`, `meta`, and from training also the optimizer, the schedulers and the message hub.
Checkpoint = dict[str, Any]

FORMAT_VERSION = 1
SAFETENSORS_SUFFIX = '.safetensors'
READ_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    safetensors.SafetensorError,
)
IMPORT_HINT = 'convert it with ga-plugin import-checkpoint.'


@contextmanager
def restrict_unpickling(path: str | Path) -> Iterator[None]:
    """Restrict `torch.load` to tensors and built-in types. `path` names the file in the error message."""
    try:
        with patch_torch_load(load_weights_only):
            yield
    except pickle.UnpicklingError as error:
        raise InputError(f'{path} is not a checkpoint of tensors and built-in types: {error}') from error


@contextmanager
def _translate_read_errors(path: str | Path) -> Iterator[None]:
    with restrict_unpickling(path):
        try:
            yield
        except READ_ERRORS as error:
            raise InputError(f'{path} is truncated or is not a checkpoint ({type(error).__name__}).') from error


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a training checkpoint, a safetensors file or a bare state dict. `path` may be a URL of mmengine."""
    if '://' not in str(path) and not Path(path).is_file():
        raise InputError(f"There is no checkpoint '{path}'.")
    with _translate_read_errors(path):
        if Path(path).suffix == SAFETENSORS_SUFFIX:
            checkpoint = {'meta': read_safetensors_meta(path), 'state_dict': safetensors.torch.load_file(path)}
        elif '://' in str(path):
            checkpoint = CheckpointLoader.load_checkpoint(str(path), map_location='cpu')
        else:
            checkpoint = load_weights_only(path)
    if _is_state_dict(checkpoint):
        checkpoint = {'state_dict': checkpoint}
    if not isinstance(checkpoint, dict) or not _is_state_dict(checkpoint.get('state_dict')):
        raise InputError(f"{path} is not an MMDetection checkpoint: it has no 'state_dict'.")
    if not isinstance(checkpoint.get('meta'), dict):
        checkpoint['meta'] = {}
    check_format_version(checkpoint['meta'].get(FORMAT_KEY, FORMAT_VERSION), FORMAT_VERSION, path)
    for name in [name for name in checkpoint['state_dict'] if name.startswith('module.')]:
        checkpoint['state_dict'][name.removeprefix('module.')] = checkpoint['state_dict'].pop(name)
    return checkpoint


def _is_state_dict(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(value, torch.Tensor) for value in content.values())


def get_saved_classes(checkpoint: Checkpoint) -> Sequence[str] | None:
    """Return the class names of `checkpoint`, or None if it stores none."""
    return checkpoint['meta'].get('dataset_meta', {}).get('classes')


def get_saved_settings(checkpoint: Checkpoint) -> Settings:
    """Return the config that `checkpoint` stores, or an empty dict."""
    return parse_settings(checkpoint['meta'].get('cfg'))


def build_inference_meta(config: Mapping[str, Any], dataset_meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `meta` of an inference checkpoint: the classes and split of `dataset_meta`, and `config`."""
    saved_dataset_meta = {
        name: dataset_meta[name]
        for name in ('classes', 'category_ids', 'split_seed', 'split_manifest')
        if dataset_meta.get(name) not in (None, ())
    }
    config_text = format_settings(extract_inference_settings(config))
    return {FORMAT_KEY: FORMAT_VERSION, 'dataset_meta': saved_dataset_meta, 'cfg': config_text}


def save_inference_checkpoint(path: Path, model: torch.nn.Module, meta: Mapping[str, Any]) -> None:
    """Write the state dict of `model` to `path` as safetensors, with `meta` as JSON in its header."""
    weights = {name: value.to('cpu', copy=True).contiguous() for name, value in model.state_dict().items()}
    write_atomic(path, safetensors.torch.save(weights, {'meta': json.dumps(meta)}))


def read_safetensors_meta(path: str | Path) -> dict[str, Any]:
    """Return the `meta` of the inference checkpoint at `path`, without reading its tensors."""
    with safetensors.safe_open(path, 'pt') as file:
        return json.loads((file.metadata() or {}).get('meta', '{}'))
