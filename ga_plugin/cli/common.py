"""The arguments that several commands share, and their conversion to the values that `apis` takes."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ga_plugin.errors import InputError

if TYPE_CHECKING:
    from ga_plugin.config.options import Options

DEFAULT_CONFIG = 'presets/accurate.py'
CONFIG_HELP = 'a config file, or a packaged config such as presets/fast.py'
MODEL_HELP = 'a work directory, a checkpoint, an exported .onnx file, or CONFIG CHECKPOINT'
CONFIG_SUFFIXES = ('.py', '.json', '.yaml', '.yml')
DATA_FLAGS = ('train_ann', 'val_ann', 'images', 'split_seed')
PROPOSAL_SPLITS = ('train', 'val')
# The last value overrides, as scripts expect. Unlike a dropped input, a redirected output changes no result.
OUTPUT_FLAGS = ('--work-dir', '--out', '--out-dir', '--show-dir', '--save', '--save-proposals')

ModelPaths = tuple[str, str | None]  # the `model` and `checkpoint` arguments of `Detector`


class StorePathOnce(Action):
    """Stores a flag's path, and rejects a second one. argparse's `store` would drop the first."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None) -> None:
        previous = getattr(namespace, self.dest)
        if previous is not self.default and previous != values:
            first, second = (' '.join(map(str, value)) if self.nargs == '+' else value for value in (previous, values))
            raise InputError(f"{option} is given twice, as '{first}' and as '{second}'; expected it once.")
        setattr(namespace, self.dest, values)


class CommandParser(ArgumentParser):
    """A parser on which every flag that names an input path uses `StorePathOnce`. Subparsers inherit this."""

    def add_argument(self, *names: Any, **options: Any) -> Action:
        is_path = options.get('type') is Path or options.get('metavar') in ('MODEL', 'CHECKPOINT')
        if is_path and names[0].startswith('-') and names[0] not in OUTPUT_FLAGS:
            options.setdefault('action', StorePathOnce)
        return super().add_argument(*names, **options)


def add_config_argument(parser: ArgumentParser) -> None:
    """Add the optional positional `config`."""
    parser.add_argument('config', nargs='?', default=DEFAULT_CONFIG, help=f'{CONFIG_HELP} (default: %(default)s)')


def add_model_argument(parser: ArgumentParser, metavar: str = 'MODEL', help_suffix: str = '') -> None:
    """Add the positional `paths`, which holds a model and, if `metavar` names them, input paths."""
    parser.add_argument('paths', nargs='+', metavar=metavar, help=MODEL_HELP + help_suffix)


def add_dataset_arguments(parser: ArgumentParser) -> None:
    """Add the flags that locate the datasets."""
    parser.add_argument(
        '--data',
        type=Path,
        action='append',
        default=[],
        metavar='DATA',
        help='a dataset directory, a COCO annotation file or a data.yaml; repeat it to join datasets',
    )
    parser.add_argument('--train-ann', type=Path, metavar='FILE', help='annotation file of the training split')
    parser.add_argument('--val-ann', type=Path, metavar='FILE', help='annotation file of the validation split')
    parser.add_argument('--images', type=Path, metavar='DIR', help='image directory')


def add_data_arguments(parser: ArgumentParser) -> None:
    """Add the flags that select the datasets, their automatic split and their precomputed proposals."""
    add_dataset_arguments(parser)
    parser.add_argument(
        '--split-seed',
        type=int,
        default=0,
        metavar='N',
        help='random seed of the validation split, for a dataset that has none (default: %(default)s)',
    )
    for split in PROPOSAL_SPLITS:
        parser.add_argument(
            f'--{split}-proposals',
            type=Path,
            metavar='FILE',
            help=f'precomputed proposals of the {split} split, for Fast R-CNN',
        )


def add_training_arguments(parser: ArgumentParser) -> None:
    """Add the flags that `train` and `sweep` share."""
    schedule_group = parser.add_mutually_exclusive_group()
    schedule_group.add_argument('--epochs', type=int, metavar='N', help='rescale the schedule to N epochs')
    schedule_group.add_argument('--max-iters', type=int, metavar='N', help='rescale the schedule to N iterations')
    add_image_size_argument(parser)
    parser.add_argument('--num-proposals', type=int, metavar='N', help='proposals per image for the second stage')
    parser.add_argument('--pos-iou-thr', type=float, metavar='T', help='positive IoU threshold of the second stage')
    parser.add_argument('--load-from', metavar='MODEL', help='start from the weights of a trained model')


def add_image_size_argument(parser: ArgumentParser) -> None:
    """Add `--image-size`."""
    parser.add_argument(
        '--image-size', type=int, metavar='PIXELS', help='longer side of the resized image; the anchors scale with it'
    )


def add_device_argument(parser: ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument('--device', help='such as cpu, cuda:1 or mps (default: cuda if available, else cpu)')


def add_acceleration_arguments(parser: ArgumentParser) -> None:
    """Add `--half` and `--cuda-graphs`."""
    parser.add_argument('--half', action='store_true', help='run the networks in float16, for a GPU')
    parser.add_argument('--cuda-graphs', action='store_true', help='replay a guided preset as a CUDA graph')


def add_tiling_arguments(parser: ArgumentParser) -> None:
    """Add `--tile`, `--no-tile` and `--tile-size`."""
    parser.add_argument('--tile', action=BooleanOptionalAction, help='split large images into overlapping tiles')
    parser.add_argument('--tile-size', type=int, metavar='PIXELS', help='tile size in the source image; implies --tile')


def add_verbose_argument(parser: ArgumentParser) -> None:
    """Add `--verbose`."""
    parser.add_argument('--verbose', action='store_true', help='print the full log instead of a progress bar')


def add_cfg_options_argument(parser: ArgumentParser) -> None:
    """Add `--cfg-options`."""
    parser.add_argument(
        '--cfg-options', nargs='+', action='extend', default=[], metavar='KEY=VALUE', help='override config values'
    )


def add_runner_arguments(parser: ArgumentParser) -> None:
    """Add the flags that `train` and `test` share."""
    add_data_arguments(parser)
    add_cfg_options_argument(parser)
    parser.add_argument(
        '--work-dir', type=Path, metavar='DIR', help='directory for logs and results (default: work_dirs/CONFIG)'
    )
    add_device_argument(parser)
    add_tiling_arguments(parser)
    add_verbose_argument(parser)
    parser.add_argument(
        '--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none', help='distributed job launcher'
    )
    parser.add_argument('--local-rank', '--local_rank', help=SUPPRESS)  # torch.distributed.launch passes it


def parse_model_and_inputs(paths: Sequence[str]) -> tuple[ModelPaths, list[Path]]:
    """Split `paths` into the leading model, which is two paths if the first is a config, and the input paths."""
    if Path(paths[0]).suffix in CONFIG_SUFFIXES and len(paths) > 1:
        return (paths[0], paths[1]), list(map(Path, paths[2:]))
    return (paths[0], None), list(map(Path, paths[1:]))


def parse_model(paths: Sequence[str]) -> ModelPaths:
    """Return the model that `paths` names. Raise `InputError` if another path follows it."""
    model_paths, extra_paths = parse_model_and_inputs(paths)
    if extra_paths:
        raise InputError(f"Unexpected argument '{extra_paths[0]}' after MODEL, which is {MODEL_HELP}.")
    return model_paths


def parse_models(paths: Sequence[str]) -> list[ModelPaths]:
    """Return the models that `paths` names, one after another."""
    if not paths:
        return []
    model_paths, remaining_paths = parse_model_and_inputs(paths)
    return [model_paths, *parse_models(list(map(str, remaining_paths)))]


def build_options(arguments: Namespace) -> Options:
    """Build `Options` from `arguments`. A field keeps its default if the command has no flag of that name."""
    from ga_plugin.config.options import Options
    from ga_plugin.datasets.data_source import build_data_sources

    values = vars(arguments)
    data_values = {name: values[name] for name in DATA_FLAGS if name in values}
    # The slice skips the leading fields, which are passed by position.
    option_values = {field.name: values[field.name] for field in fields(Options)[2:] if field.name in values}
    proposal_paths = {split: path for split in PROPOSAL_SPLITS if (path := values.get(f'{split}_proposals'))}
    return Options(build_data_sources(values.get('data', ()), **data_values), proposal_paths, **option_values)
