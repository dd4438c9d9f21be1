"""The `ga-plugin` entry point. Each command parses its arguments before it imports PyTorch or MMDetection."""

import signal
import sys
from collections.abc import Sequence

from ga_plugin import __version__
from ga_plugin.cli import (
    benchmark,
    cache,
    check_data,
    compare,
    draw_anchors,
    export,
    import_checkpoint,
    predict,
    sweep,
    test,
    train,
)
from ga_plugin.cli.common import CommandParser
from ga_plugin.errors import InputError, Interrupted
from ga_plugin.utils.compat import prefer_huge_pages

# Each module defines `add_arguments` and `run_command`, and its docstring is the command's help text.
COMMANDS = {
    'train': train,
    'test': test,
    'compare': compare,
    'sweep': sweep,
    'predict': predict,
    'draw-anchors': draw_anchors,
    'check-data': check_data,
    'benchmark': benchmark,
    'import-checkpoint': import_checkpoint,
    'export': export,
    'cache': cache,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` (default: `sys.argv[1:]`) names, and return the exit code."""
    parser = CommandParser(prog='ga-plugin', description='Guided Anchoring for MMDetection.')
    parser.add_argument('--version', action='version', version=__version__)
    subparsers = parser.add_subparsers(dest='command', required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
    try:
        arguments, extra_arguments = parser.parse_known_args(argv)
    except InputError as error:
        return _report_error(str(error))
    if extra_arguments:
        if 'paths' not in arguments or any(argument.startswith('-') for argument in extra_arguments):
            parser.error(f'unrecognized arguments: {" ".join(extra_arguments)}')
        arguments.paths += extra_arguments  # argparse consumes only the first contiguous run of positionals
    prefer_huge_pages()
    try:
        COMMANDS[arguments.command].run_command(arguments)
    except (InputError, OSError) as error:
        return _report_error(str(error))
    except KeyboardInterrupt as error:
        print(error if isinstance(error, Interrupted) else 'Stopped.', file=sys.stderr)
        return 128 + (error.signal if isinstance(error, Interrupted) else signal.SIGINT)
    except ModuleNotFoundError as error:
        if error.name not in ('mmcv', 'mmdet', 'mmengine'):
            raise
        return _report_error(
            f'{error.name} is not installed. Install ga-plugin with [lite], or with [mmdet] if you have mmcv.'
        )
    return 0


def _report_error(message: str) -> int:
    """Print `message` to stderr as one line, and return the exit code."""
    print('error:', ' '.join(message.splitlines()), file=sys.stderr)
    return 1
