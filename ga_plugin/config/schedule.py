"""Fit a config's learning-rate schedule to `--max-iters`, `--epochs` or the dataset size, and cap its warm-up."""

import math

from mmengine.config import Config
from mmengine.dist import get_world_size

from ga_plugin.config.overrides import Overrides
from ga_plugin.engine.optimizers.warmup import (
    MIN_SCHEDULER_ITERS,
    Scheduler,
    cap_warmup,
    get_unit_iters,
    set_iter_based,
)
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_config_value, get_type_name, iter_keyed_dicts, iter_nested_dicts
from ga_plugin.utils.logging import VerboseMessage

# The arguments of mmengine's schedulers that are durations, in epochs or iterations.
DURATION_KEYS = ('T_max', 'step_size', 'total_steps')
# The lower bound of `auto_scale_epochs`, so that each image is seen with several augmentations.
MIN_EPOCHS = 3
# On a small dataset, a checkpoint after each epoch would take as long as the epoch.
MIN_IMAGES_PER_CHECKPOINT = 400
# The cost of a validation, in the time of training on one image. Counts, unlike timings, give a reproducible schedule.
VAL_COST_PER_IMAGE = 0.45
VAL_FIXED_COST = 25  # for the metrics, the plots, the report and the model file
MAX_VAL_TIME_FRACTION = 0.14
MAX_VALIDATIONS = 20  # enough for a curve


def fit_schedule(
    config: Config,
    num_images: int,
    *,
    epochs: int | None = None,
    max_iters: int | None = None,
    overrides: Overrides | None = None,
) -> list[str]:
    """Set the run's length in `config`, rescale `param_scheduler` to it, and cap the warm-up.

    Args:
        config: Modified in place.
        num_images: The length of the training dataset.
        epochs: The value of `--epochs`.
        max_iters: The value of `--max-iters`. With neither value, `auto_scale_epochs` or `train_cfg` sets the length.
        overrides: The values from `--cfg-options`, by dotted key.

    Returns:
        Messages for the log.
    """
    overrides = overrides or {}
    iters_per_epoch = math.ceil(num_images / _get_total_batch_size(config))
    messages = []
    if max_iters is not None:
        _set_max_iters(config, max_iters, iters_per_epoch, overrides.get('train_cfg.val_interval'))
    elif get_config_value(config, 'auto_scale_epochs.enable'):
        _auto_scale_epochs(config, num_images, epochs, overrides)
        epoch_count = config.train_cfg.max_epochs
        messages.append(f'{num_images:,} training images get {epoch_count} epochs. --epochs sets another number.')
    elif epochs is not None:
        _set_max_epochs(config, epochs, overrides)

    total_iters = _count_iters(config, iters_per_epoch)
    for key, scheduler in iter_keyed_dicts(config.get('param_scheduler'), 'param_scheduler'):
        # --max-iters has rescaled an overridden `end` like any other.
        if max_iters is None and f'{key}.end' in overrides:
            continue
        if cap_warmup(scheduler, total_iters, iters_per_epoch):
            messages.append(f'The warm-up is capped: {key}.end={scheduler["end"]} of {total_iters:,} iterations.')
    return messages


def fit_val_interval(config: Config, num_images: int, num_val_images: int, selects_best_model: bool) -> list[str]:
    """Set `train_cfg.val_interval` of a `config` that states none. Return messages for the log.

    Args:
        config: Its schedule is already fitted.
        num_images: The length of the training dataset.
        num_val_images: The length of the validation dataset.
        selects_best_model: Validate as often as `MAX_VAL_TIME_FRACTION` allows. Otherwise, validate at most twice.
    """
    epochs = config.train_cfg.get('max_epochs')
    length = epochs or config.train_cfg.max_iters
    if selects_best_model:
        training_cost = length * (num_images if epochs else _get_total_batch_size(config))
        val_budget = training_cost * MAX_VAL_TIME_FRACTION / (1 - MAX_VAL_TIME_FRACTION)
        affordable_count = int(val_budget / (VAL_FIXED_COST + VAL_COST_PER_IMAGE * num_val_images))
        count = min(max(affordable_count, 1), MAX_VALIDATIONS)
    else:
        count = 2 if epochs else 1
    interval = math.ceil(length / count)
    config.train_cfg.val_interval = interval
    if selects_best_model and epochs and interval > 1:
        # Any remaining validations go to the last epochs, among which the best one usually is.
        last_sparse_epoch = next(epoch for epoch in range(epochs) if epoch // interval + epochs - epoch <= count)
        config.train_cfg.setdefault('dynamic_intervals', [(last_sparse_epoch + 2, 1)])
    return [VerboseMessage(f'train_cfg.val_interval={interval}, from the sizes of the splits.')]


def _get_total_batch_size(config: Config) -> int:
    return get_world_size() * config.train_dataloader.get('batch_size', 1)


def _count_iters(config: Config, iters_per_epoch: int) -> int:
    epochs = config.train_cfg.get('max_epochs')
    return epochs * iters_per_epoch if epochs else config.train_cfg.max_iters


def _auto_scale_epochs(config: Config, num_images: int, epochs: int | None, overrides: Overrides) -> None:
    """Unless the user sets the epochs, the iteration count grows with the square root of `num_images`."""
    if epochs is None and 'train_cfg.max_epochs' not in overrides:
        base_epochs = config.train_cfg.max_epochs
        scaled_epochs = base_epochs * math.sqrt(config.auto_scale_epochs.base_num_images / num_images)
        epochs = max(round(scaled_epochs), min(MIN_EPOCHS, base_epochs))
    if epochs is not None:
        _set_max_epochs(config, epochs, overrides)
    interval_key = 'default_hooks.checkpoint.interval'
    if get_config_value(config, interval_key) == 1 and interval_key not in overrides:
        config.default_hooks.checkpoint.interval = math.ceil(MIN_IMAGES_PER_CHECKPOINT / num_images)
    config.auto_scale_epochs.enable = False  # the saved config must not be scaled again


def _set_max_epochs(config: Config, epochs: int, overrides: Overrides) -> None:
    """Rescale the epoch-based schedulers and the validation interval to `epochs`."""
    if epochs < 1:
        raise InputError(f'--epochs must be 1 or more, not {epochs}.')
    if not config.train_cfg.get('max_epochs'):
        raise InputError('--epochs needs a train_cfg.max_epochs, but this config counts iterations. Use --max-iters.')
    if 'train_cfg.max_epochs' in overrides and config.train_cfg.max_epochs != epochs:
        raise InputError(f'--epochs is {epochs}, but train_cfg.max_epochs is {config.train_cfg.max_epochs}. Give one.')
    factor = epochs / config.train_cfg.max_epochs
    config.train_cfg.max_epochs = epochs
    if 'val_interval' in config.train_cfg and 'train_cfg.val_interval' not in overrides:
        config.train_cfg.val_interval = math.ceil(config.train_cfg.val_interval * factor)
    for scheduler in iter_nested_dicts(config.get('param_scheduler')):
        if 'type' in scheduler and scheduler.get('by_epoch', True):
            _rescale_scheduler(scheduler, factor, run_length=epochs, min_duration=1)


def _set_max_iters(config: Config, max_iters: int, iters_per_epoch: int, val_interval: int | None) -> None:
    """Rescale every scheduler to `max_iters`, and switch the loop, the logger and the checkpoints to iterations."""
    if max_iters < 1:
        raise InputError(f'--max-iters must be 1 or more, not {max_iters}.')
    factor = max_iters / _count_iters(config, iters_per_epoch)
    if schedulers := config.get('param_scheduler'):
        config.param_scheduler = schedulers if isinstance(schedulers, list) else [schedulers]
        for scheduler in config.param_scheduler:
            unit_iters = get_unit_iters(scheduler, iters_per_epoch)
            _rescale_scheduler(scheduler, factor * unit_iters, run_length=max_iters, min_duration=MIN_SCHEDULER_ITERS)
            set_iter_based(scheduler)

    config.pop('auto_scale_epochs', None)
    config.train_cfg = {'type': 'IterBasedTrainLoop', 'max_iters': max_iters, 'val_interval': val_interval or max_iters}
    if get_type_name(config.train_dataloader.sampler) == 'DefaultSampler':
        config.train_dataloader.sampler.type = 'InfiniteSampler'
    config.merge_from_dict({'log_processor.by_epoch': False})
    config.merge_from_dict(
        {'default_hooks.logger.type': get_config_value(config, 'default_hooks.logger.type') or 'LoggerHook'}
    )
    config.default_hooks.logger.log_metric_by_epoch = False
    checkpoint_hook = config.default_hooks.get('checkpoint')
    if checkpoint_hook and checkpoint_hook.get('by_epoch', True):
        checkpoint_hook.update(by_epoch=False, interval=checkpoint_hook.get('interval', -1) * iters_per_epoch)


def _rescale_scheduler(scheduler: Scheduler, factor: float, run_length: int, min_duration: int) -> None:
    """Multiply each position and duration by `factor`. The other arguments are in the unit of the result."""
    scheduler['begin'] = min(round(scheduler.get('begin', 0) * factor), run_length - 1)
    if 'end' in scheduler:
        scheduler['end'] = max(round(scheduler['end'] * factor), scheduler['begin'] + min_duration)
    if 'milestones' in scheduler:
        scheduler['milestones'] = [max(1, round(milestone * factor)) for milestone in scheduler['milestones']]
    for key in DURATION_KEYS:
        if scheduler.get(key):
            scheduler[key] = max(1, round(scheduler[key] * factor))
