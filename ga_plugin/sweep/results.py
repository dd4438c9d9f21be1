"""The JSON result files of a sweep's finished runs."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ga_plugin.errors import InputError
from ga_plugin.utils.files import FORMAT_KEY, check_format_version, write_atomic

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SweepResult:
    """One finished run. The field names are the keys of its file."""

    name: str  # the stem of the config's path
    seed: int
    version: str
    commit: str | None  # None outside a git checkout
    seconds: float | None  # of training and evaluation; None if the run was resumed
    metrics: dict[str, float]
    settings: dict[str, Any]  # the resolved config and the dataset digests

    def write(self, path: Path) -> None:
        """Write the result to `path`, with one field per line."""
        fields = {FORMAT_KEY: FORMAT_VERSION, **asdict(self)}
        lines = ',\n'.join(f'{json.dumps(key)}: {json.dumps(value)}' for key, value in fields.items())
        write_atomic(path, f'{{\n{lines}\n}}\n')

    @classmethod
    def read(cls, path: Path) -> 'SweepResult':
        """Read the result at `path`. Raise `InputError` if the file is malformed."""
        try:
            fields = json.loads(path.read_bytes())
            check_format_version(fields.pop(FORMAT_KEY), FORMAT_VERSION, path)
            return cls(**fields)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f'{path} is not a valid sweep result. Delete it to repeat that run.') from error


# Each config's results, one per seed. The first config is the baseline.
ResultsByConfig = dict[str, list[SweepResult]]


def read_results(paths: Iterable[Path], config_names: Sequence[str]) -> ResultsByConfig:
    """Read the result files at `paths`, and group those of `config_names` by name, in that order."""
    results = [SweepResult.read(path) for path in paths]
    return {name: [result for result in results if result.name == name] for name in config_names}
