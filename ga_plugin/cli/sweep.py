"""Train several configs with several seeds, and compare them with a baseline."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    CONFIG_HELP,
    add_cfg_options_argument,
    add_data_arguments,
    add_device_argument,
    add_tiling_arguments,
    add_training_arguments,
    add_verbose_argument,
    build_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('configs', nargs='+', metavar='config', help=f'{CONFIG_HELP}; the first is the baseline')
    add_data_arguments(parser)
    add_cfg_options_argument(parser)
    parser.add_argument(
        '--work-dir',
        type=Path,
        default='work_dirs/sweep',
        metavar='DIR',
        help='directory for runs and results (default: %(default)s)',
    )
    parser.add_argument('--seeds', type=int, nargs='+', default=[0], metavar='N', help='random seeds (default: 0)')
    add_training_arguments(parser)
    add_device_argument(parser)
    add_tiling_arguments(parser)
    add_verbose_argument(parser)


def run_command(arguments: Namespace) -> None:
    from ga_plugin.sweep.run import run_sweep

    print(run_sweep(arguments.configs, build_options(arguments), arguments.work_dir, arguments.seeds))
    print(f'Tables and plots: {arguments.work_dir}')
