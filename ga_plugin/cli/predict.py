"""Run inference on images and videos, and write predictions.json and visualizations."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    add_acceleration_arguments,
    add_cfg_options_argument,
    add_device_argument,
    add_model_argument,
    add_tiling_arguments,
    parse_model_and_inputs,
)
from ga_plugin.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser, 'MODEL INPUT', ', followed by images, videos, or directories of them')
    parser.add_argument('--out-dir', type=Path, required=True, metavar='DIR', help='output directory')
    parser.add_argument('--batch-size', type=int, metavar='N', help='(default: 4 on a CPU, and up to 32 on a GPU)')
    parser.add_argument(
        '--pred-score-thr',
        type=float,
        metavar='SCORE',
        help='minimum score for visualizations and --save-as (default: the threshold stored in the model)',
    )
    parser.add_argument(
        '--save-as', choices=['coco', 'yolo', 'voc'], help='also write the detections as a dataset in this format'
    )
    parser.add_argument(
        '--frame-stride', type=int, default=1, metavar='N', help='process every Nth frame of a video (default: 1)'
    )
    add_tiling_arguments(parser)
    add_device_argument(parser)
    add_acceleration_arguments(parser)
    add_cfg_options_argument(parser)


def run_command(arguments: Namespace) -> None:
    model_paths, input_paths = parse_model_and_inputs(arguments.paths)
    if not input_paths:
        raise InputError('Expected at least one INPUT (an image, a video or a directory) after MODEL; got none.')
    from ga_plugin.apis.detector import Detector
    from ga_plugin.apis.predict.run import predict

    detector = Detector(
        *model_paths,
        arguments.device,
        arguments.cfg_options,
        arguments.tile,
        arguments.tile_size,
        arguments.half,
        arguments.cuda_graphs,
    )
    predict(
        detector,
        input_paths,
        arguments.out_dir,
        arguments.batch_size,
        arguments.pred_score_thr,
        arguments.save_as,
        arguments.frame_stride,
    )
