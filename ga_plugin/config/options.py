"""A command's flags, other than its config or model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ga_plugin.checkpoint.work_dir import find_model_file
from ga_plugin.config.evaluators import remove_proposal_metrics
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.errors import InputError
from ga_plugin.utils.devices import select_device

CfgOptions = Sequence[str] | Mapping[str, Any]  # KEY=VALUE strings, or values by dotted key


@dataclass(frozen=True)
class Options:
    """The values of the flags, named like them. `data` and `proposals` each combine several."""

    data: Sequence[DataSource] = ()  # one for each dataset
    proposals: Mapping[str, Path] = field(default_factory=dict)  # the saved proposal files, by split
    cfg_options: CfgOptions = ()
    work_dir: Path | None = None
    launcher: str = 'none'
    device: str | None = None
    image_size: int | None = None
    split: str | None = None  # for testing only
    verbose: bool = False
    tile: bool | None = None  # None keeps the config's or the model's setting
    tile_size: int | None = None
    # For inference only.
    half: bool = False
    cuda_graphs: bool = False
    # For training only.
    load_from: str | None = None
    resume: str | None = None
    epochs: int | None = None
    max_iters: int | None = None
    num_proposals: int | None = None
    pos_iou_thr: float | None = None
    seed: int | None = None
    amp: bool = False
    auto_scale_lr: bool = False
    selects_best_model: bool = True  # False for a sweep, which reports the last iteration and so validates less often


def apply_flags(config: Config, options: Options) -> None:
    """Set the keys of `config` that correspond directly to a flag in `options`."""
    config.launcher = options.launcher
    config.device = options.device
    config.verbose = options.verbose
    if options.work_dir:
        config.work_dir = str(options.work_dir)
    if options.load_from:
        is_run_directory = Path(options.load_from).is_dir()
        config.load_from = str(find_model_file(options.load_from)) if is_run_directory else options.load_from
    if options.seed is not None:
        config.merge_from_dict({'randomness.seed': options.seed})
    if options.amp and select_device(options.device).type == 'cpu':
        config.merge_from_dict({'optim_wrapper.type': 'ga_plugin.CpuAmpOptimWrapper'})
    elif options.amp:
        config.merge_from_dict({'optim_wrapper.type': 'AmpOptimWrapper', 'optim_wrapper.loss_scale': 'dynamic'})
    if options.half:
        config.merge_from_dict({'half': True, 'test_cfg.fp16': True})
    if options.cuda_graphs:
        if (device := select_device(options.device)).type != 'cuda':
            raise InputError(f'--cuda-graphs needs a CUDA device, but the device is {device}.')
        config.cuda_graphs = True
        remove_proposal_metrics(config)
    if options.auto_scale_lr:
        if 'base_batch_size' not in config.get('auto_scale_lr', {}):
            raise InputError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.')
        config.auto_scale_lr.enable = True
