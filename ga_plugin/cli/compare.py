"""Compare the AP and the latency of trained models, on images that none of them was trained on."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    add_dataset_arguments,
    add_device_argument,
    add_model_argument,
    build_options,
    parse_models,
)
from ga_plugin.cli.summary import print_table


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser, help_suffix='; the first is the baseline')
    add_dataset_arguments(parser)
    parser.add_argument('--split', choices=['val', 'test'], help='dataset split to evaluate (default: val)')
    parser.add_argument(
        '--out-dir',
        type=Path,
        default='work_dirs/compare',
        metavar='DIR',
        help='output directory (default: %(default)s)',
    )
    add_device_argument(parser)


def run_command(arguments: Namespace) -> None:
    from ga_plugin.apis.compare import compare_models
    from ga_plugin.config.trained_model import TrainedModel

    models = [TrainedModel(*model_paths) for model_paths in parse_models(arguments.paths)]
    print_table(compare_models(models, build_options(arguments), arguments.out_dir))
    print(f'Wrote comparison.csv, comparison.png and a report for each model to {arguments.out_dir}')
