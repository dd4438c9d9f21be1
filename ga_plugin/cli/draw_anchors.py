"""Draw SiamRPN's anchors, a config's sliding-window anchors, or a trained model's guided anchors."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ga_plugin.cli.common import (
    CONFIG_HELP,
    add_cfg_options_argument,
    add_model_argument,
    parse_model,
    parse_model_and_inputs,
)
from ga_plugin.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest='anchor_type', required=True)

    siamrpn = subparsers.add_parser('siamrpn', help="SiamRPN's and SiamDW's anchors on the search image")
    siamrpn.add_argument('--scales', type=float, nargs='+', default=[8], metavar='S', help='anchor scales, in strides')
    siamrpn.add_argument(
        '--ratios',
        type=float,
        nargs='+',
        default=[0.33, 0.5, 1, 2, 3],
        metavar='R',
        help='aspect ratios (height / width)',
    )
    siamrpn.add_argument('--stride', type=int, default=8, metavar='N', help='anchor stride in pixels')
    siamrpn.add_argument('--score-size', type=int, default=17, metavar='N', help='score map size in cells')
    siamrpn.add_argument('--input-size', type=int, default=255, metavar='N', help='search image size in pixels')
    highlight_group = siamrpn.add_mutually_exclusive_group()
    highlight_group.add_argument('--anchor', type=int, default=0, metavar='INDEX', help='highlight one anchor')
    highlight_group.add_argument(
        '--cell', type=int, nargs=2, metavar=('COLUMN', 'ROW'), help="highlight a cell's anchors"
    )

    sliding = subparsers.add_parser('sliding', help="a config's sliding-window anchors")
    sliding.add_argument('config', help=CONFIG_HELP)

    guided = subparsers.add_parser('guided', help="a trained model's location and shape maps, anchors and proposals")
    add_model_argument(guided, 'MODEL IMAGE', ', followed by one image')
    guided.add_argument('--plain', nargs='+', metavar='MODEL', help="also draw this baseline model's proposals")
    guided.add_argument(
        '--annotations', type=Path, metavar='FILE', help='a COCO annotation file; also draw the location targets'
    )
    guided.add_argument('--at', type=float, nargs=2, metavar=('X', 'Y'), help='highlight the anchor at this pixel')
    guided.add_argument('--top', type=int, default=30, metavar='N', help='boxes per panel (default: %(default)s)')

    for subparser in (siamrpn, sliding, guided):
        subparser.add_argument('--out', type=Path, required=True, metavar='FILE.png', help='output image')
    for subparser in (siamrpn, sliding):
        subparser.add_argument('--image', type=Path, metavar='FILE', help='background image')
        subparser.add_argument('--save', type=Path, metavar='FILE.npy', help='write the [N, 4] array of (cx, cy, w, h)')
    for subparser in (sliding, guided):
        add_cfg_options_argument(subparser)


def run_command(arguments: Namespace) -> None:
    from ga_plugin.apis import draw_anchors
    from ga_plugin.apis.detector import Detector
    from ga_plugin.config.options import Options

    values = vars(arguments)
    if arguments.anchor_type == 'siamrpn':
        flag_values = {name: value for name, value in values.items() if name not in ('command', 'anchor_type')}
        draw_anchors.draw_siamrpn_anchors(**flag_values)
    elif arguments.anchor_type == 'sliding':
        options = Options(cfg_options=arguments.cfg_options)
        draw_anchors.draw_sliding_anchors(arguments.config, options, arguments.out, arguments.save, arguments.image)
    else:
        model_paths, image_paths = parse_model_and_inputs(arguments.paths)
        if len(image_paths) != 1:
            raise InputError(f'Expected one IMAGE after MODEL; got {len(image_paths)}.')
        detector = Detector(*model_paths, 'cpu', arguments.cfg_options)
        baseline = Detector(*parse_model(arguments.plain), 'cpu') if arguments.plain else None
        flag_values = {name: values[name] for name in ('annotations', 'at', 'top')}
        draw_anchors.draw_guided_anchors(detector, image_paths[0], arguments.out, plain=baseline, **flag_values)
    output_paths = [str(path) for path in (arguments.out, values.get('save')) if path]
    print(f'Wrote {" and ".join(output_paths)}')
