"""The paper's two second-stage settings, each of which a config states under several keys."""

from typing import Any

from mmengine.config import Config

from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_config_value, get_type_name, iter_keyed_dicts

RPN_PROPOSAL_COUNT_KEYS = ('model.train_cfg.rpn_proposal.max_per_img', 'model.test_cfg.rpn.max_per_img')
IOU_THRESHOLD_NAMES = ('pos_iou_thr', 'neg_iou_thr', 'min_pos_iou')
RCNN_TRAIN_KEY = 'model.train_cfg.rcnn'


def get_two_stage_overrides(config: Config, num_proposals: int | None, pos_iou_thr: float | None) -> dict[str, Any]:
    """Translate `--num-proposals` and `--pos-iou-thr` into values by dotted config key.

    Args:
        config: A two-stage config, unless both settings are None.
        num_proposals: The proposals per image that the second stage gets, in training and at test time.
        pos_iou_thr: The IoU that separates the second stage's positives from its negatives. In a cascade it is the
            first stage's, and each later stage moves by the same amount.
    """
    overrides: dict[str, Any] = {}
    if num_proposals is not None:
        _check_has_second_stage(config, '--num-proposals')
        if num_proposals < 1:
            raise InputError(f'--num-proposals must be 1 or more, not {num_proposals}.')
        overrides |= dict.fromkeys(_get_proposal_count_keys(config), num_proposals)
    if pos_iou_thr is not None:
        _check_has_second_stage(config, '--pos-iou-thr')
        overrides |= _get_iou_threshold_overrides(config, pos_iou_thr)
    return overrides


def _check_has_second_stage(config: Config, flag: str) -> None:
    if not (get_config_value(config, 'model.roi_head') and get_config_value(config, RCNN_TRAIN_KEY)):
        model_type = get_type_name(config.get('model'))
        raise InputError(f"{flag} needs a two-stage config, but this '{model_type}' has no model.roi_head to train.")


def _get_proposal_count_keys(config: Config) -> list[str]:
    if get_config_value(config, 'model.rpn_head'):
        return list(RPN_PROPOSAL_COUNT_KEYS)
    dataloaders = {name: config.get(name) for name in ('train_dataloader', 'val_dataloader', 'test_dataloader')}
    count_arguments = {'ga_plugin.LoadProposals': 'max_per_img', 'LoadProposals': 'num_max_proposals'}
    keys = [
        f'{key}.{count_arguments[get_type_name(transform)]}'
        for key, transform in iter_keyed_dicts(dataloaders)
        if get_type_name(transform) in count_arguments
    ]
    if not keys:
        raise InputError('--num-proposals needs a config with a model.rpn_head or a LoadProposals transform.')
    return keys


def _get_iou_threshold_overrides(config: Config, pos_iou_thr: float) -> dict[str, float]:
    if not 0 < pos_iou_thr <= 1:
        raise InputError(f'--pos-iou-thr must be above 0 and at most 1, not {pos_iou_thr}.')
    stages = get_config_value(config, RCNN_TRAIN_KEY)
    if isinstance(stages, dict):
        stage_thresholds = {RCNN_TRAIN_KEY: pos_iou_thr}
    else:
        thresholds = [get_config_value(stage, 'assigner.pos_iou_thr') for stage in stages]
        if None in thresholds:
            raise InputError(f'--pos-iou-thr needs an assigner.pos_iou_thr in each stage of {RCNN_TRAIN_KEY}.')
        shifted = [round(threshold - thresholds[0] + pos_iou_thr, 6) for threshold in thresholds]
        if max(shifted) > 1:
            raise InputError(f"--pos-iou-thr {pos_iou_thr} gives the cascade's stages {shifted}; expected at most 1.")
        stage_thresholds = {f'{RCNN_TRAIN_KEY}.{index}': threshold for index, threshold in enumerate(shifted)}
    return {
        f'{key}.assigner.{name}': threshold
        for key, threshold in stage_thresholds.items()
        for name in IOU_THRESHOLD_NAMES
    }
