"""Validate a dataset, and report how well a config's anchors match its boxes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    add_cfg_options_argument,
    add_config_argument,
    add_data_arguments,
    add_image_size_argument,
    build_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_config_argument(parser)
    add_image_size_argument(parser)
    add_data_arguments(parser)
    add_cfg_options_argument(parser)
    parser.add_argument(
        '--out-dir',
        type=Path,
        default='work_dirs/check_data',
        metavar='DIR',
        help='output directory (default: %(default)s)',
    )
    parser.add_argument('--save-as', choices=['coco'], help='also write the parsed splits of --data in this format')
    parser.add_argument('--num-scales', type=int, metavar='N', help='anchor scales to fit (default: as in the config)')
    parser.add_argument('--num-ratios', type=int, metavar='N', help='aspect ratios to fit (default: as in the config)')


def run_command(arguments: Namespace) -> None:
    from ga_plugin.apis.check_data import check_data

    options = build_options(arguments)
    report = check_data(
        arguments.config, options, arguments.out_dir, arguments.num_scales, arguments.num_ratios, arguments.save_as
    )
    print(report)
