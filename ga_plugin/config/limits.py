"""Raise the limits on cells, proposals and detections to match the box counts of the training images."""

from collections.abc import Collection
from typing import Any

import numpy as np
from mmengine.config import Config

from ga_plugin.evaluation.coco_metric import COCO_MAX_DETS, compute_max_dets
from ga_plugin.models.head_settings import get_guided_head_defaults
from ga_plugin.models.introspection import fill_defaults
from ga_plugin.utils.config_tree import get_config_value, get_type_name, iter_keyed_dicts
from ga_plugin.utils.logging import VerboseMessage

# The packaged configs' ratios for COCO's 100 detections: max_per_img=300, nms_pre=1000 and max_kept=0.1.
PROPOSALS_PER_DETECTION = 3
NMS_PRE_PER_DETECTION = 10
MAX_KEPT_PER_DETECTION = 0.001
# The limits that cost time in every iteration follow this quantile, so that one outlier does not slow all of them.
BOX_COUNT_QUANTILE = 0.99
# The second stage matches every proposal to every gt box, but samples only a few hundred.
MAX_TRAINING_PROPOSALS = 1000


def count_boxes_per_image(records: list[dict[str, Any]]) -> dict[str, int]:
    """Return the maximum ('most') and the `BOX_COUNT_QUANTILE` ('usual') of the gt box counts of image `records`."""
    box_counts = [sum(not box.get('ignore_flag') for box in record['instances']) for record in records] or [0]
    return {'most': max(box_counts), 'usual': int(np.quantile(box_counts, BOX_COUNT_QUANTILE, method='higher'))}


def adjust_detection_limits(config: Config, overridden_keys: Collection[str]) -> list[str]:
    """Raise each limit that is too low for `config.boxes_per_image`, except `overridden_keys`. Return log messages."""
    box_counts = config.get('boxes_per_image')
    if not box_counts:
        return []
    max_box_count = box_counts['most']
    initial_limits = _get_limits(config)
    limits = dict(initial_limits)
    required_limits = _compute_required_limits(
        config, compute_max_dets(max_box_count), compute_max_dets(box_counts['usual'])
    )
    for key, required_limit in required_limits.items():
        if key not in overridden_keys and 0 < limits.get(key, 0) < required_limit:
            limits[key] = required_limit
            config.merge_from_dict({key: required_limit})

    # A tiled model is evaluated on whole images, for which the metric chooses max_dets itself.
    if max_box_count > COCO_MAX_DETS and not get_config_value(config, 'tiles.enable'):
        max_per_img = limits.get('model.test_cfg.rcnn.max_per_img') or limits.get('model.test_cfg.max_per_img', 0)
        evaluators = {name: config.get(name) for name in ('val_evaluator', 'test_evaluator')}
        for key, metric in iter_keyed_dicts(evaluators):
            if get_type_name(metric) == 'ga_plugin.CocoMetric' and f'{key}.max_dets' not in overridden_keys:
                metric['max_dets'] = max(max_per_img, compute_max_dets(max_box_count), metric.get('max_dets') or 0)
                limits[f'{key}.max_dets'] = metric['max_dets']

    formatted_limits = ', '.join(f'{key}={value:g}' for key, value in limits.items())
    message = f'The training images have up to {max_box_count} boxes. The limits are {formatted_limits}.'
    return [VerboseMessage(message) if limits == initial_limits else message]


def _compute_required_limits(config: Config, max_detections: int, typical_detections: int) -> dict[str, float]:
    """Return a lower bound for each dotted key, including keys that `config` does not have."""
    limits: dict[str, float] = {}
    if typical_detections > COCO_MAX_DETS:
        max_kept = min(1, round(MAX_KEPT_PER_DETECTION * typical_detections, 3))
        train_nms_pre = NMS_PRE_PER_DETECTION * min(typical_detections, MAX_TRAINING_PROPOSALS)
        train_proposals = min(PROPOSALS_PER_DETECTION * typical_detections, MAX_TRAINING_PROPOSALS)
        limits |= {
            'model.rpn_head.max_kept': max_kept,
            'model.bbox_head.max_kept': max_kept,
            'model.train_cfg.rpn_proposal.nms_pre': train_nms_pre,
            'model.train_cfg.rpn_proposal.max_per_img': train_proposals,
            **dict.fromkeys(_get_saved_proposal_limits(config, 'train'), train_proposals),
        }
    if max_detections > COCO_MAX_DETS:
        test_proposals = max(PROPOSALS_PER_DETECTION * typical_detections, max_detections)
        test_nms_pre = max(NMS_PRE_PER_DETECTION * typical_detections, test_proposals)
        limits |= {
            'model.test_cfg.rpn.nms_pre': test_nms_pre,
            'model.test_cfg.nms_pre': test_nms_pre,
            'model.test_cfg.rpn.max_per_img': test_proposals,
            **dict.fromkeys(_get_saved_proposal_limits(config, 'val', 'test'), test_proposals),
            'model.test_cfg.rcnn.max_per_img': max_detections,
            'model.test_cfg.max_per_img': max_detections,
        }
    return limits


def _get_limits(config: Config) -> dict[str, Any]:
    """Return every limit of `config` by dotted key, whether it is explicit or a default."""
    nms_keys = ['model.train_cfg.rpn_proposal', 'model.test_cfg.rpn'] if config.model.get('rpn_head') else []
    nms_keys += ['model.test_cfg.rcnn', 'model.test_cfg']
    limits = {}
    head_defaults = get_guided_head_defaults(config)
    if head_defaults:
        limits[f'model.{head_defaults.key}.max_kept'] = fill_defaults(config.model[head_defaults.key])['max_kept']
    for key in nms_keys:
        nms_cfg = get_config_value(config, key)
        if nms_cfg is None:
            continue
        if head_defaults and key in (f'model.{head_defaults.test_key}', 'model.train_cfg.rpn_proposal'):
            nms_cfg = {**head_defaults.test, **nms_cfg}
        limits |= {f'{key}.{name}': nms_cfg[name] for name in ('nms_pre', 'max_per_img') if name in nms_cfg}
    return limits | _get_saved_proposal_limits(config, 'train', 'val', 'test')


def _get_saved_proposal_limits(config: Config, *stages: str) -> dict[str, int]:
    dataloaders = {f'{stage}_dataloader': config.get(f'{stage}_dataloader') for stage in stages}
    return {
        f'{key}.max_per_img': fill_defaults(transform)['max_per_img']
        for key, transform in iter_keyed_dicts(dataloaders)
        if get_type_name(transform) == 'ga_plugin.LoadProposals'
    }
