"""Check that training can start from a checkpoint, or resume it, with the current config."""

import math
from pathlib import Path
from typing import Any

from mmdet.models import RPN
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ga_plugin.checkpoint.class_layers import find_class_layers, remap_class_layers
from ga_plugin.checkpoint.config_diff import find_differences, find_model_differences
from ga_plugin.checkpoint.io import Checkpoint, get_saved_classes, get_saved_settings
from ga_plugin.checkpoint.state_dict_checks import check_classes, check_initial_weights, check_state_dict
from ga_plugin.engine.optimizers.warmup import cap_warmups
from ga_plugin.errors import InputError
from ga_plugin.models.detectors.submodules import unwrap_model
from ga_plugin.utils.config_tree import get_config_value, get_resize_transforms
from ga_plugin.utils.logging import log_info

# On resuming, the checkpoint's state replaces the values of these keys and of `param_scheduler`.
RESTORED_KEYS = ('optim_wrapper.optimizer', 'optim_wrapper.paramwise_cfg', 'randomness.seed')
# With another batch size, the completed iterations would be another fraction of the schedule.
FIXED_KEYS = (*RESTORED_KEYS, 'train_dataloader.batch_size')


class CheckpointValidationHook(Hook):
    """Checks `load_from`, or the checkpoint to resume, as the runner loads it and before anything is written.

    For `load_from`, it also rearranges the checkpoint's class-specific layers for the training set's classes.
    """

    priority = 'HIGHEST'

    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        if runner.cfg.get('resume'):
            _check_resumable(runner, checkpoint, Path(runner.cfg.load_from))
        else:
            check_initial_weights(unwrap_model(runner.model), checkpoint, runner.cfg.load_from)
            _match_classes(runner, checkpoint, runner.cfg.load_from)


def _match_classes(runner: Runner, checkpoint: Checkpoint, path: str) -> None:
    """Rearrange `checkpoint['state_dict']` in place, so that each class keeps its weights under its new label."""
    model = unwrap_model(runner.model)
    classes = list(runner.train_dataloader.dataset.metainfo.get('classes') or ())
    # MMDetection 2 stores the names as `CLASSES`.
    saved_classes = list(get_saved_classes(checkpoint) or checkpoint['meta'].get('CLASSES') or ())
    if isinstance(model, RPN) or not classes or classes == saved_classes:
        return
    if not saved_classes:
        log_info(f'{path} stores no class names, so its class-specific layers load by index where their shapes match.')
        return
    if not any(find_class_layers(model)):
        if len(classes) == len(saved_classes) and any(
            name != saved_name and name in saved_classes
            for name, saved_name in zip(classes, saved_classes, strict=True)
        ):
            raise InputError(
                f'{path} has the classes {saved_classes}, but the data has {classes}, and the head of '
                f"{type(model).__name__} cannot be matched by name. List the classes in the checkpoint's order."
            )
        return
    remapped = remap_class_layers(model, classes, checkpoint['state_dict'], saved_classes)
    checkpoint['state_dict'].update(remapped)
    matched_count = len(set(classes) & set(saved_classes)) if remapped else 0
    dropped_count = len(set(saved_classes) - set(classes))
    log_info(
        f'Classes matched by name in {path}: {matched_count:,}. Newly initialized: {len(classes) - matched_count:,}.'
        + (f' Dropped, because the data has no box of them: {dropped_count:,}.' if dropped_count else '')
    )


def _check_resumable(runner: Runner, checkpoint: Checkpoint, path: Path) -> None:
    if 'message_hub' not in checkpoint or 'optimizer' not in checkpoint:
        raise InputError(f'{path} has no optimizer state to resume. To start from its weights, use --load-from.')
    check_classes(runner.train_dataloader.dataset.metainfo.get('classes'), checkpoint, path)
    check_state_dict(unwrap_model(runner.model), checkpoint, path)
    change = (
        _describe_length_change(runner, checkpoint)
        or _describe_setting_change(runner, checkpoint)
        or _describe_lr_change(runner, checkpoint)
    )
    if change:
        raise InputError(
            f"{path} {change}. Repeat the first run's flags, or start a new schedule from its weights with "
            f'--load-from {path}'
        )


def _describe_length_change(runner: Runner, checkpoint: Checkpoint) -> str | None:
    saved_max_iters = checkpoint['message_hub']['runtime_info'].get('max_iters', runner.max_iters)
    if saved_max_iters != runner.max_iters and any(
        'T_max' in state for state in checkpoint.get('param_schedulers', ())
    ):
        return f'has a cosine schedule of {saved_max_iters} steps, but this run has {runner.max_iters}'
    return None


def _describe_setting_change(runner: Runner, checkpoint: Checkpoint) -> str | None:
    config = runner.cfg.to_dict()
    saved_config = get_saved_settings(checkpoint)
    if 'model' not in saved_config:
        return None
    # Each entry is the current value, the saved value and their key.
    comparisons = [(get_config_value(config, key), get_config_value(saved_config, key), key) for key in FIXED_KEYS]
    comparisons.append((*_normalize_schedulers(runner, checkpoint), 'param_scheduler'))
    comparisons.append((_get_tile_size(config), _get_tile_size(saved_config), 'tiles.size'))
    for stage in ('train', 'val'):
        saved_transforms = get_resize_transforms(saved_config, stage).values()
        for (key, transform), saved_transform in zip(
            get_resize_transforms(config, stage).items(), saved_transforms, strict=False
        ):
            comparisons.append((transform, saved_transform, key))
    changes = list(find_model_differences(config['model'], saved_config['model']))
    for comparison in comparisons:
        changes += find_differences(*comparison)
    if not changes:
        return None
    key, value, saved_value = changes[0]
    return f'was trained with {key}={saved_value!r}, not {value!r}'


def _normalize_schedulers(runner: Runner, checkpoint: Checkpoint) -> tuple[Any, Any]:
    """Return the current and the saved `param_scheduler`, without any difference that the warm-up cap causes.

    The cap depends on the run's length, and a stored run may have none. The checkpoint restores its own warm-up.
    """
    schedulers = runner.cfg.to_dict().get('param_scheduler')
    saved_schedulers = get_saved_settings(checkpoint).get('param_scheduler')
    iters_per_epoch = len(runner.train_dataloader)
    if schedulers != cap_warmups(schedulers, runner.max_iters, iters_per_epoch):  # --cfg-options exceeds the cap
        return schedulers, saved_schedulers
    saved_max_iters = checkpoint['message_hub']['runtime_info'].get('max_iters', runner.max_iters)
    total_iters = min(runner.max_iters, saved_max_iters)
    return cap_warmups(schedulers, total_iters, iters_per_epoch), cap_warmups(
        saved_schedulers, total_iters, iters_per_epoch
    )


def _get_tile_size(settings: Any) -> int | None:
    return get_config_value(settings, 'tiles.size') if get_config_value(settings, 'tiles.enable') else None


def _describe_lr_change(runner: Runner, checkpoint: Checkpoint) -> str | None:
    """The learning rate also depends on `auto_scale_lr` and the number of processes."""
    saved_groups = checkpoint['optimizer']['param_groups']
    for group, saved_group in zip(runner.optim_wrapper.param_groups, saved_groups, strict=False):
        lr = group.get('initial_lr', group['lr'])
        saved_lr = saved_group.get('initial_lr', saved_group['lr'])
        if not math.isclose(lr, saved_lr):
            return f'was trained at a learning rate of {saved_lr:.3g}, but auto_scale_lr now gives {lr:.3g}'
    return None
