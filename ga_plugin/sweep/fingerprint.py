"""The identity of a run: a hash of its config and of its data's content, independent of any path."""

import hashlib
import json
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ga_plugin.config.data import build_dataset
from ga_plugin.utils.config_tree import iter_nested_dicts

# These config keys depend on the machine or the invocation, and are excluded from the fingerprint.
ENVIRONMENT_KEYS = ('ann_file', 'data_prefix', 'data_root', 'device', 'proposals', 'verbose', 'work_dir')
CHECKPOINT_KEYS = ('load_from', 'checkpoint')


class DigestCache:
    """Hashes each file and each dataset once, however many runs share it."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def hash_file(self, path: str) -> str:
        """Return the SHA-256 hex digest of the content of `path`."""
        if path not in self._digests:
            self._digests[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        return self._digests[path]

    def hash_dataset(self, config: Config, split: str) -> str:
        """Return the digest of the classes, images, annotations and proposals of `config`'s `split`."""
        cache_key = repr(config[f'{split}_dataloader'].dataset)
        if cache_key not in self._digests:
            dataset = build_dataset(config, split)
            digest = hashlib.sha256(repr(dataset.metainfo.get('classes')).encode())
            for index in range(len(dataset)):
                data_info = dataset.get_data_info(index)
                digest.update(repr([self.hash_file(data_info['img_path']), data_info.get('instances')]).encode())
                digest.update(bytes(data_info.get('saved_proposals', b'')))
            self._digests[cache_key] = digest.hexdigest()
        return self._digests[cache_key]


def build_portable_settings(config: Config, digest_cache: DigestCache) -> dict[str, Any]:
    """Return `config` as JSON data, with digests of the datasets and initial weights instead of their paths."""
    settings: dict[str, Any] = json.loads(json.dumps(config.to_dict(), default=repr))
    for node in iter_nested_dicts(settings):
        for key in ENVIRONMENT_KEYS:
            node.pop(key, None)
        for key in CHECKPOINT_KEYS:
            if isinstance(node.get(key), str) and Path(node[key]).is_file():
                node[key] = digest_cache.hash_file(node[key])
    data_digests = {split: digest_cache.hash_dataset(config, split) for split in ('train', 'val')}
    return {**settings, 'data_digests': data_digests}


def compute_fingerprint(settings: dict[str, Any]) -> str:
    """Return 12 hex digits that identify `settings`, the result of `build_portable_settings`."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
