"""Train a detector and report its COCO metrics."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    CONFIG_HELP,
    DEFAULT_CONFIG,
    add_runner_arguments,
    add_training_arguments,
    build_options,
)
from ga_plugin.cli.summary import print_metrics


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        'config', nargs='?', help=f'{CONFIG_HELP} (default: that of the --load-from model, else {DEFAULT_CONFIG})'
    )
    add_runner_arguments(parser)
    add_training_arguments(parser)
    parser.add_argument('--seed', type=int, metavar='N', help='random seed')
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help='resume training from CHECKPOINT (default: the last checkpoint in the work directory)',
    )
    parser.add_argument('--amp', action='store_true', help='mixed precision: float16 on CUDA, bfloat16 on a CPU')
    parser.add_argument('--auto-scale-lr', action='store_true', help='scale the learning rate with the batch size')


def run_command(arguments: Namespace) -> None:
    from mmengine.dist import is_main_process

    from ga_plugin.apis.train import train
    from ga_plugin.checkpoint.work_dir import BEST_MODEL_FILENAME, REPORT_FILENAME
    from ga_plugin.config.resolution import resolve_training_config

    resolved = resolve_training_config(arguments.config, build_options(arguments))
    result = train(resolved)
    if not is_main_process():
        return
    work_dir = Path(resolved.config.work_dir)
    if result.best_metrics:
        print(f'Metrics of {work_dir / BEST_MODEL_FILENAME}, from step {result.best_iter:,} of {result.last_iter:,}:')
        print_metrics(result.best_metrics)
    if (work_dir / REPORT_FILENAME).exists():
        print(f'Error analysis: {work_dir / REPORT_FILENAME}')
    print(f'To run inference: ga-plugin predict {shlex.quote(str(work_dir))} IMAGES --out-dir predictions')
