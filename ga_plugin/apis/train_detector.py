"""`train` as a Python function."""

import os
from pathlib import Path
from typing import Any

from ga_plugin.apis.detector import DataPaths, Detector, list_data_paths
from ga_plugin.apis.train import train
from ga_plugin.config.options import CfgOptions, Options
from ga_plugin.config.resolution import resolve_training_config
from ga_plugin.datasets.data_source import build_data_sources
from ga_plugin.engine.process_state import preserve_process_state
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_config_value
from ga_plugin.utils.validation import validate_api_arguments


@preserve_process_state()
def train_detector(
    config: str | Path | None = None,
    *,
    data: DataPaths = (),
    work_dir: str | Path | None = None,
    load_from: str | Path | None = None,
    resume: bool | str | Path = False,
    epochs: int | None = None,
    max_iters: int | None = None,
    image_size: int | None = None,
    num_proposals: int | None = None,
    pos_iou_thr: float | None = None,
    tile: bool | None = None,
    tile_size: int | None = None,
    seed: int | None = None,
    split_seed: int = 0,
    train_ann: str | Path | None = None,
    val_ann: str | Path | None = None,
    images: str | Path | None = None,
    device: str | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    verbose: bool = False,
    cfg_options: CfgOptions = (),
) -> Detector:
    """Train as `ga-plugin train` does, and return the best model. Each keyword is the flag of that name.

    Args:
        config: A config file or a packaged config. By default, that of `load_from`, or else the accurate preset.
        data: A dataset, or a list of datasets to join.
        resume: True for the last checkpoint in `work_dir`, or a checkpoint.
        cfg_options: A dict of values by dotted key, or a list of KEY=VALUE strings.
    """
    scalars: dict[str, Any] = {
        'epochs': epochs,
        'max_iters': max_iters,
        'image_size': image_size,
        'num_proposals': num_proposals,
        'pos_iou_thr': pos_iou_thr,
        'tile': tile,
        'tile_size': tile_size,
        'seed': seed,
        'amp': amp,
        'auto_scale_lr': auto_scale_lr,
        'verbose': verbose,
    }
    validate_api_arguments({**scalars, 'split_seed': split_seed})
    if epochs is not None and max_iters is not None:
        raise InputError(f'epochs={epochs} and max_iters={max_iters} both set the length of the run. Give one.')
    options = Options(
        data=build_data_sources(list_data_paths(data), train_ann, val_ann, images, split_seed),
        cfg_options=cfg_options,
        work_dir=Path(work_dir) if work_dir else None,
        device=device,
        load_from=os.fspath(load_from) if load_from else None,
        resume='auto' if resume is True else os.fspath(resume) if resume else None,
        **scalars,
    )
    resolved = resolve_training_config(config, options)
    train(resolved)
    work_dir = Path(resolved.config.work_dir)
    if set(get_config_value(resolved.config, 'custom_imports.imports') or ()) <= {'ga_plugin'}:
        return Detector(work_dir, device=device)
    # A checkpoint alone may not name custom components.
    return Detector(work_dir / Path(resolved.config.filename).name, work_dir, device=device)
