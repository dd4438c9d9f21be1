import pytest

from tests.builders import SMALL_CONFIG, SMALL_PRESET
from tests.cli.commands import run_cli


@pytest.fixture(scope='session')
def trained_dir(shapes, get_cached_directory):
    """The work directory of `SMALL_CONFIG`, trained on `shapes`."""

    def train_model(work_dir):
        assert run_cli('train', SMALL_CONFIG, '--data', shapes, '--work-dir', work_dir, '--max-iters', 80) == 0

    return get_cached_directory('run', train_model)


@pytest.fixture(scope='session')
def trained_preset_dir(shapes, get_cached_directory, tmp_path_factory):
    """The work directory of `SMALL_PRESET`, trained on `shapes`."""

    def train_model(work_dir):
        # A random frozen backbone generalizes poorly, so validate on the training images.
        flags = ['--data', shapes, '--val-ann', 'train.json', '--image-size', 192, '--max-iters', 160, '--cfg-options']
        flags += ['model.train_cfg.augment.prob=0.1', 'optim_wrapper.optimizer.lr=0.003']
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv('GA_PLUGIN_CACHE', str(tmp_path_factory.mktemp('cache')))
            assert run_cli('train', SMALL_PRESET, '--work-dir', work_dir, *flags) == 0

    return get_cached_directory('preset', train_model)


@pytest.fixture
def run_expecting_error(capsys):
    """Return a function that runs a command, asserts exit code 1, and returns the one `error:` line."""

    def get_error_line(*arguments):
        capsys.readouterr()
        assert run_cli(*arguments) == 1
        (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith('error: ')]
        return line

    return get_error_line
