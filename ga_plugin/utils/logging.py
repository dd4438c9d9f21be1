"""Select the log records that the console shows. The log file gets all of them."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.logging import MMLogger

# mmengine's warnings that no user can act on: about its own use of deprecated classes, about each frozen parameter,
# about a resumed run's metainfo, whose classes and split are checked separately, and about any MLflow URI.
INTERNAL_WARNING_PATTERN = re.compile(
    r'"(FileClient|HardDiskBackend)"|\S+ is skipped since its requires_grad|The dataset metainfo from the resumed'
    r'|Please make sure that the mlflow server'
)


class VerboseMessage(str):
    """A message that the console shows only with --verbose."""


def log_info(message: str) -> None:
    """Log `message` at the INFO level. The console shows it even without --verbose, unless it is a `VerboseMessage`."""
    MMLogger.get_current_instance().info(message, extra={'show_on_console': not isinstance(message, VerboseMessage)})


class _CurrentStdout(io.TextIOBase):
    """A stream that looks up `sys.stdout` for each write, because a progress bar redirects it while it is shown."""

    def write(self, text: str) -> int:
        return sys.stdout.write(text)

    def flush(self) -> None:
        sys.stdout.flush()


def _is_console_record(record: logging.LogRecord) -> bool:
    if record.levelno == logging.WARNING:
        return not INTERNAL_WARNING_PATTERN.match(record.getMessage())
    return record.levelno > logging.WARNING or getattr(record, 'show_on_console', False)


def configure_console_handler(logger: logging.Logger) -> None:
    """Limit the console output of `logger` to warnings, errors and the messages of `log_info`, without a prefix."""
    for handler in logger.handlers:
        if type(handler) is logging.StreamHandler:  # `FileHandler` is a subclass
            handler.addFilter(_is_console_record)
            handler.setFormatter(logging.Formatter('%(message)s'))
            handler.setStream(_CurrentStdout())


def _redirect_record(record: logging.LogRecord) -> bool:
    """A filter that logs `record` to the current `MMLogger`, which is outside the logger hierarchy, and drops it."""
    MMLogger.get_current_instance().info(record.getMessage().rstrip())
    return False


@contextmanager
def capture_warnings() -> Iterator[None]:
    """Log Python's warnings at the INFO level, since they come from one library's use of another."""
    warnings_logger = logging.getLogger('py.warnings')
    previous_showwarning = warnings.showwarning
    logging.captureWarnings(True)
    was_capturing = warnings.showwarning is previous_showwarning
    warnings_logger.addFilter(_redirect_record)
    try:
        yield
    finally:
        warnings_logger.removeFilter(_redirect_record)
        logging.captureWarnings(was_capturing)
