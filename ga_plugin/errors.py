"""The exceptions that a command reports in one line, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A config, option or file that the user has to correct."""


class Interrupted(KeyboardInterrupt):
    """A run was stopped by the signal with the number `signal`."""

    def __init__(self, signal: int, message: str = 'Stopped.'):
        super().__init__(message)
        self.signal = signal


def suggest_nearest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names` to `name`, to append to an error message."""
    matches = get_close_matches(name, sorted(valid_names), n=1, cutoff=0)
    return f" The nearest valid name is '{matches[0]}'." if matches else ''
