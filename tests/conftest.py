import gc
import os

import pytest
import torch
from filelock import FileLock
from mmengine.registry import DefaultScope

from ga_plugin.datasets.shapes_dataset import write_shapes


def pytest_collection_modifyitems(items):
    gc.freeze()  # mmengine calls gc.collect() per dataset, which would traverse every imported library
    for item in items:
        if item.path.parent.name == 'cli':
            item.add_marker('trains')


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('GA_PLUGIN_CACHE', str(tmp_path / 'cache'))
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _clear_default_scope():
    """A user's process starts with no default scope. mmengine's `Runner` and `init_detector` leave one behind."""
    DefaultScope._instance_dict.clear()  # a module or session fixture may have set one
    yield
    DefaultScope._instance_dict.clear()


@pytest.fixture
def mmdet_scope():
    """For unit tests that build MMDetection's components directly. A test of a command must not use it."""
    with DefaultScope.overwrite_default_scope('mmdet'):
        yield


@pytest.fixture(params=range(5))
def seed(request):
    """Runs a property test on several random inputs."""
    torch.manual_seed(request.param)
    return request.param


@pytest.fixture(scope='session')
def get_cached_directory(tmp_path_factory):
    """Return a function of `name` and `populate`, which fills that directory once for all pytest-xdist workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if 'PYTEST_XDIST_WORKER' in os.environ else root

    def get_directory(name, populate):
        with FileLock(root / f'{name}.lock'):
            if not (root / f'{name}.done').exists():
                populate(root / name)
                (root / f'{name}.done').touch()
        return root / name

    return get_directory


@pytest.fixture(scope='session')
def shapes(get_cached_directory):
    """The directory of a generated COCO dataset: train.json (8 images), val.json (3 images) and images/."""

    def write_dataset(root):
        write_shapes(root / 'train.json', root / 'images', num_images=8, seed=0)
        write_shapes(root / 'val.json', root / 'images', num_images=3, seed=1)

    return get_cached_directory('shapes', write_dataset)
