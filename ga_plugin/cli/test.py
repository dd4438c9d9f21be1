"""Evaluate a trained model on the validation split."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    add_acceleration_arguments,
    add_model_argument,
    add_runner_arguments,
    build_options,
    parse_model,
)
from ga_plugin.cli.summary import print_metrics


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    add_runner_arguments(parser)
    add_acceleration_arguments(parser)
    parser.add_argument(
        '--split', choices=['train', 'val', 'test', 'all'], help='dataset split to evaluate (default: val)'
    )
    parser.add_argument(
        '--show-dir', type=Path, metavar='DIR', help='directory for visualizations of the ground truth and detections'
    )
    parser.add_argument('--out', type=Path, metavar='FILE', help='write the detections as COCO results JSON')
    parser.add_argument('--save-proposals', type=Path, metavar='FILE.npz', help='write the RPN proposals')


def run_command(arguments: Namespace) -> None:
    from mmengine.dist import is_main_process

    from ga_plugin.apis.test import evaluate
    from ga_plugin.config.trained_model import TrainedModel

    model = TrainedModel(*parse_model(arguments.paths))
    result = evaluate(model, build_options(arguments), arguments.show_dir, arguments.out, arguments.save_proposals)
    if is_main_process():
        print(f'Wrote {result.metrics_file} and {result.report_file}')
    print_metrics(result.metrics)
