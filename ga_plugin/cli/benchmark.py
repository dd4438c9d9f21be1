"""Benchmark the guided head against the plain RPN and MMDetection's GARPNHead."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import MODEL_HELP, parse_model

DEFAULT_CASES = ('inference', 'training')


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        'cases',
        nargs='*',
        metavar='CASE',
        help='inference, training, crowds, batches, compact, detectors or roi-align (default: inference training)',
    )
    parser.add_argument('--device', choices=['cpu', 'cuda'], default='cpu', help='(default: %(default)s)')
    parser.add_argument('--amp', action='store_true', help='run the cases under autocast')
    parser.add_argument('--rounds', type=int, default=7, metavar='N', help='timed rounds (default: %(default)s)')
    parser.add_argument(
        '--size',
        type=int,
        nargs=2,
        default=(800, 1344),
        metavar=('HEIGHT', 'WIDTH'),
        help='input size in pixels (default: 800 1344)',
    )
    parser.add_argument(
        '--kept',
        type=float,
        default=0.1,
        metavar='RATIO',
        help='fraction of cells in the location mask, as in the metric proposal/kept (default: %(default)s)',
    )
    parser.add_argument(
        '--model',
        nargs='+',
        action='append',
        default=[],
        metavar='MODEL',
        help=f'{MODEL_HELP}, to benchmark on --images; repeat the flag to compare models',
    )
    parser.add_argument('--images', type=Path, nargs='+', default=[], metavar='FILE', help='input images for --model')
    parser.add_argument('--out', type=Path, metavar='FILE', help='write the time of every round as JSON')


def run_command(arguments: Namespace) -> None:
    import torch

    from ga_plugin.benchmark.report import run_benchmarks
    from ga_plugin.benchmark.workloads import Workload

    height, width = arguments.size
    workload = Workload(height, width, torch.device(arguments.device), arguments.kept, arguments.amp)
    models = [parse_model(paths) for paths in arguments.model]
    case_names = arguments.cases or (() if models else DEFAULT_CASES)
    run_benchmarks(case_names, workload, arguments.rounds, models, arguments.images, arguments.out)
