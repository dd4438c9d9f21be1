import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ga_plugin.cli import main
from ga_plugin.utils.cache_store import CacheStore, EntryType

PAYLOAD = bytes(996)  # 1,000 bytes with its checksum
LIMIT_GB = 4500 / 1e9  # four entries
KEYS = [f'{index:064x}' for index in range(12)]


def write_entries(keys, entry_type=EntryType.FEATURES):
    """Write through a new store, as a new run does, and return the number of stored entries."""
    store = CacheStore(entry_type, LIMIT_GB)
    return sum(store.write(key, PAYLOAD) for key in keys)


def list_files():
    return {path for path in Path('cache').glob('*/*') if path.is_file()}


def mark_all_idle():
    for path in list_files():
        os.utime(path, (0, 0))


@pytest.fixture
def user_files():
    names = ['features/x.features.csv', 'features/x.features', f'features/{KEYS[0]}.features.bak']
    names += [f'tiles/{KEYS[0]}.png', f'tiles/{"x" * 64}.png', f'tiles/{KEYS[11]}.tiles/notes.txt']
    names += ['embedded/photo.png']
    paths = [Path('cache', name) for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(5000))
    return paths


def test_clear_deletes_entries_and_interrupted_writes_only(user_files, capsys):
    assert write_entries(KEYS[:2]) == write_entries(KEYS[:2], EntryType.TILES) == 2
    Path(f'cache/features/{KEYS[3]}.features.0123abcd.partial').touch()
    Path(f'cache/embedded/{KEYS[3]}.png').touch()
    assert main(['cache']) == main(['cache', '--clear']) == 0
    assert capsys.readouterr().out.count('GB in 6 files') == 2
    assert list_files() < set(user_files)
    assert all(path.exists() for path in user_files)


def test_eviction_deletes_idle_entries_only(user_files):
    assert write_entries(KEYS[:6], EntryType.TILES) == 4
    assert write_entries(KEYS[:6]) == 0
    embedded_path = Path(f'cache/embedded/{KEYS[3]}.png')
    embedded_path.touch()
    mark_all_idle()
    tile_store = CacheStore(EntryType.TILES)
    assert tile_store.read(KEYS[0]) == PAYLOAD
    assert write_entries(KEYS[:6]) == 3
    assert [key in tile_store for key in KEYS[:4]] == [True, False, False, False]
    assert all(path.exists() for path in [*user_files, embedded_path])


def test_an_entry_read_after_the_scan_is_not_evicted():
    write_entries(KEYS[:3])
    mark_all_idle()
    store = CacheStore(EntryType.FEATURES, LIMIT_GB)
    assert store.write(KEYS[3], PAYLOAD)
    assert [store.read(key) for key in KEYS[:3]] == [PAYLOAD] * 3
    assert not store.write(KEYS[4], PAYLOAD)


def test_concurrent_writers_keep_one_limit():
    with ThreadPoolExecutor(4) as executor:
        counts = executor.map(write_entries, [KEYS[start::4] for start in range(4)], [*EntryType] * 2)
    assert sum(counts) == len(list_files()) == 4


def test_a_running_store_refills_a_cleared_cache():
    store = CacheStore(EntryType.FEATURES, LIMIT_GB)
    assert sum(store.write(key, PAYLOAD) for key in KEYS) == 4
    assert main(['cache', '--clear']) == 0
    assert sum(store.write(key, PAYLOAD) for key in KEYS) == 4
