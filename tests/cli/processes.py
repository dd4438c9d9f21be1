"""Run a command in a new process, which has none of the global state that pytest or an earlier command set up."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

from ga_plugin.cli import main

# Each process is forked from a server that has only imported these, which saves the import time of every command.
# `ga_plugin` comes first, as in a user's process: MMDetection cannot be imported on mmcv-lite without it.
PRELOADED_MODULES = ['ga_plugin', 'mmdet.datasets', 'mmdet.models', 'mmengine.runner', 'matplotlib.pyplot', 'timm']


def _run_main(arguments, environment, connection):
    os.setsid()
    os.environ.update(environment)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(connection.fileno(), stream.fileno())
    multiprocessing.set_start_method(None, force=True)  # data loader workers start as they do for a user
    sys.exit(main(arguments))


@contextmanager
def start_process(*arguments, extra_environment=None):
    """Yield the process, which leads its own process group, and a text stream of its stdout and stderr."""
    context = multiprocessing.get_context('forkserver')
    context.set_forkserver_preload(PRELOADED_MODULES)
    reader, writer = context.Pipe(duplex=False)
    environment = {**os.environ, **(extra_environment or {})}
    process = context.Process(target=_run_main, args=([*map(str, arguments)], environment, writer))
    process.start()
    writer.close()
    with reader, open(reader.fileno(), encoding='utf-8', closefd=False) as output:
        try:
            yield process, output
        except BaseException:
            process.kill()
            raise
        finally:
            process.join()


def run_in_new_process(*arguments):
    """Assert that the command succeeds, and return its stdout and stderr."""
    with start_process(*arguments) as (process, output):
        text = output.read()
    assert process.exitcode == 0, text
    return text
