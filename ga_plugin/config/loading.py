"""Find and load a config."""

from pathlib import Path

from mmengine.config import Config

import ga_plugin
from ga_plugin.checkpoint.work_dir import is_work_dir
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.utils.compat import patch_base_config_lookup

PACKAGED_PREFIX = 'ga_plugin::'


def get_packaged_config_root() -> Path:
    """Return the `configs/` directory: inside the package in a wheel, and next to it in a checkout."""
    package_dir = Path(ga_plugin.__file__).parent
    return package_dir / 'configs' if (package_dir / 'configs').is_dir() else package_dir.parent / 'configs'


def load_config(name: str | Path) -> Config:
    """Load `name`, which is a file or a packaged config's path under `configs/`. So is each `_base_` in it."""
    path = _find_config_file(str(name))
    try:
        with patch_base_config_lookup(_find_packaged_base):
            config = Config.fromfile(str(path))
    except Exception as error:  # A config is the user's program, and can raise any exception.
        raise InputError(f'Cannot load the config {path}: {type(error).__name__}: {error}') from error
    # Training saves its config in the work directory, which may have been moved since.
    if 'launcher' in config and is_work_dir(path.parent):
        config.work_dir = str(path.parent)
    config.setdefault('work_dir', str(Path('work_dirs', path.stem)))
    return config


def _find_config_file(name: str) -> Path:
    config_root = get_packaged_config_root()
    for path in (Path(name), config_root / name.removeprefix(PACKAGED_PREFIX), config_root.parent / name):
        if path.is_file():
            return path
    raise InputError(f"There is no config '{name}'.{_suggest_config(name, *Path(name).parent.glob('*.py'))}")


def _find_packaged_base(name: str, config_file: str) -> str | None:
    """Return the packaged file for the `_base_` entry `name`, or None. A file next to `config_file` has priority."""
    relative_name = name.removeprefix(PACKAGED_PREFIX)
    packaged_path = get_packaged_config_root() / relative_name
    if not packaged_path.is_file():
        if name.startswith(PACKAGED_PREFIX):
            raise InputError(f"There is no packaged config '{name}'.{_suggest_config(relative_name)}")
        return None
    local_path = Path(config_file).parent / name
    has_local_base = local_path.is_file() and local_path.resolve() != Path(config_file).resolve()
    return None if has_local_base else str(packaged_path)


def _suggest_config(name: str, *local_paths: Path) -> str:
    config_root = get_packaged_config_root()
    paths = [path.relative_to(config_root) for path in config_root.rglob('*.py') if path.parent.name != '_base_']
    return suggest_nearest_name(name, map(str, [*paths, *local_paths]))
