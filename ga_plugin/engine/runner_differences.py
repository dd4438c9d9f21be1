"""Warn when another runner, such as that of MMDetection's train.py, trains a config differently from ours."""

from typing import Any

import torch
from mmengine.runner import Runner as MMEngineRunner

from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.datasets.io.images import fit_range_to_files
from ga_plugin.datasets.wrappers import unwrap_dataset
from ga_plugin.engine.optimizers.warmup import cap_warmups
from ga_plugin.engine.runner import Runner
from ga_plugin.evaluation.coco_metric import COCO_MAX_DETS
from ga_plugin.utils.config_tree import get_config_value


def warn_about_runner_differences(runner: MMEngineRunner) -> None:
    """Log one line if `ga-plugin train` would train `runner.cfg` differently. Call it once the loops are built."""
    if isinstance(runner, Runner) or 'train_dataloader' not in runner.cfg:
        return
    skipped_steps = _find_skipped_config_steps(runner)
    # Our command stores `boxes_per_image` in a config that it has fitted to the data.
    if not runner.cfg.get('boxes_per_image'):
        skipped_steps += _find_skipped_data_steps(runner.train_dataloader.dataset)
    if skipped_steps:
        runner.logger.warning(f'This config needs `ga-plugin train`. This runner does not {"; ".join(skipped_steps)}.')


def _find_skipped_config_steps(runner: MMEngineRunner) -> list[str]:
    config = runner.cfg.to_dict()
    steps = []
    if config.get('auto_anchors'):
        steps.append('apply auto_anchors')
    if get_config_value(config, 'auto_scale_epochs.enable'):
        steps.append('apply auto_scale_epochs')
    if get_config_value(config, 'tiles.enable'):
        steps.append('validate on tiles')
    schedulers = config.get('param_scheduler')
    if schedulers != cap_warmups(schedulers, runner.max_iters, len(runner.train_dataloader)):
        steps.append(f'cap the warm-up for a run of {runner.max_iters:,} iterations')
    is_adam = isinstance(getattr(runner.optim_wrapper, 'optimizer', None), torch.optim.Adam | torch.optim.AdamW)
    if is_adam and get_config_value(config, 'auto_scale_lr.enable'):
        batch_size = runner.world_size * config['train_dataloader'].get('batch_size', 1)
        ratio = batch_size / config['auto_scale_lr']['base_batch_size']
        if ratio != 1:
            steps.append(f"scale Adam's learning rate by the square root of the batch size ratio {ratio:.3g}")
    return steps


def _find_skipped_data_steps(dataset: Any) -> list[str]:
    dataset = unwrap_dataset(dataset)
    if not isinstance(dataset, CocoDataset):
        return []
    max_box_count = 0
    image_paths = []
    for record in map(dataset.get_data_info, range(len(dataset))):
        max_box_count = max(max_box_count, sum(not instance['ignore_flag'] for instance in record['instances']))
        image_paths.append(record['img_path'])
    steps = []
    if max_box_count > COCO_MAX_DETS:
        steps.append(f'raise max_per_img for {max_box_count:,} boxes in an image')
    if fit_range_to_files(image_paths):
        steps.append('fit intensity_range to the 16-bit images')
    return steps
