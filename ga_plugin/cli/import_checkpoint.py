"""Convert a checkpoint of MMDetection's GA-RPN, GA-Faster R-CNN or GA-RetinaNet, with its config."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', help="the checkpoint's MMDetection 3 config")
    parser.add_argument('checkpoint', type=Path, help='the checkpoint to convert')
    parser.add_argument(
        '--out-dir', type=Path, required=True, metavar='DIR', help='directory for the converted config and checkpoint'
    )


def run_command(arguments: Namespace) -> None:
    from ga_plugin.apis.import_checkpoint import import_checkpoint

    print(import_checkpoint(arguments.config, arguments.checkpoint, arguments.out_dir))
