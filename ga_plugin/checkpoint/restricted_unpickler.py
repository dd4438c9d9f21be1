"""Load the tensors and built-in types from a file of `torch.save`, without calling any global that it names.

PyTorch's `weights_only` rejects the checkpoints of MMDetection's tools, because their message hub contains objects.
Before PyTorch 2.6 it can also be bypassed.
"""

import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch

ZIP_MAGIC = b'PK\x03\x04'
_torch_load = torch.load  # the original, also while `torch.load` is patched


class _Placeholder:
    """Replaces any class, function or object outside the allowlist. Every operation on it is a no-op."""

    def _ignore_call(*args: Any, **kwargs: Any) -> None:
        pass

    __init__ = __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore_call


ALLOWED_GLOBALS: dict[tuple[str, str], Callable[..., Any]] = {
    ('collections', 'Counter'): Counter,
    ('collections', 'OrderedDict'): OrderedDict,
    ('torch', 'Size'): torch.Size,
    # The hooks and metadata that follow these arguments are dropped.
    ('torch._utils', '_rebuild_tensor'): torch._utils._rebuild_tensor,
    ('torch._utils', '_rebuild_tensor_v2'): lambda *arguments: torch._utils._rebuild_tensor(*arguments[:4]),
    ('torch._utils', '_rebuild_parameter'): lambda tensor, *_: tensor,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if build := ALLOWED_GLOBALS.get((module, name)):
            return lambda *arguments: build(*arguments)  # a new function, since a pickle can set attributes on it
        return _Placeholder


class _StorageUnpickler(_Unpickler):
    def load(self) -> Any:
        load_storage = self.persistent_load

        def load_only_storage(reference: Any) -> Any:
            if reference[0] != 'storage':  # for a 'module', PyTorch would write to a path from the pickle
                raise pickle.UnpicklingError('it contains a pickled nn.Module')
            return load_storage(reference)

        self.persistent_load = load_only_storage  # type: ignore[method-assign]
        return super().load()


_PICKLE_MODULE: Any = SimpleNamespace(
    __name__='restricted_pickle',
    Unpickler=_StorageUnpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)


def load_weights_only(source: str | Path | IO[bytes], *_: Any, **__: Any) -> Any:
    """Load `source` to the CPU. An object outside the allowlist is removed from its dict or list."""
    if isinstance(source, str | Path):
        with open(source, 'rb') as file:
            return load_weights_only(file)
    is_zip = source.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    source.seek(0)
    if is_zip and 'constants.pkl' in torch._C.PyTorchFileReader(source).get_all_records():
        raise pickle.UnpicklingError('it is a TorchScript program')
    source.seek(0)
    # Given a real file that is no zip, PyTorch would first try to unpack it as a tar archive.
    content = _torch_load(source if is_zip else io.BytesIO(source.read()), 'cpu', _PICKLE_MODULE, weights_only=False)
    return _remove_placeholders(content, set())


def _remove_placeholders(value: Any, visited_ids: set[int]) -> Any:
    """Remove placeholders from nested dicts and lists in place. Each container is visited once."""
    if isinstance(value, dict | list | tuple) and id(value) not in visited_ids:
        visited_ids.add(id(value))
        entries = list(dict.items(value) if isinstance(value, dict) else enumerate(value))
        for key, item in reversed(entries):
            if (isinstance(item, _Placeholder) or callable(item)) and not isinstance(value, tuple):
                del value[key]
            else:
                _remove_placeholders(item, visited_ids)
    return value
