"""Export a trained preset, RPN or Faster R-CNN to ONNX."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import add_cfg_options_argument, add_model_argument, parse_model


def add_arguments(parser: ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument('--out', type=Path, required=True, metavar='FILE.onnx', help='output file')
    parser.add_argument(
        '--check',
        type=Path,
        nargs='+',
        default=[],
        metavar='IMAGE',
        help='compare the outputs and latency with PyTorch on these images',
    )
    parser.add_argument('--batch-size', type=int, metavar='N', help='fix the shapes, for N images in one call')
    parser.add_argument(
        '--input-size', type=int, nargs=2, metavar=('HEIGHT', 'WIDTH'), help='fix the shapes, at this padded size'
    )
    add_cfg_options_argument(parser)


def run_command(arguments: Namespace) -> None:
    from ga_plugin.apis.export import export_onnx_model
    from ga_plugin.config.trained_model import TrainedModel

    model = TrainedModel(*parse_model(arguments.paths))
    export_onnx_model(
        model, arguments.cfg_options, arguments.out, arguments.check, arguments.batch_size, arguments.input_size
    )
