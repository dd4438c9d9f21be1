"""Schemas for the dicts in a config that MMDetection, mmcv, mmengine or PyTorch read.

The tables map `fnmatch` patterns to schemas. A pattern matches a dotted config key without its list indices.
"""

import inspect
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated

from pydantic import Field
from torch.utils.data import DataLoader

from ga_plugin.utils.setting_types import (
    Boolean,
    CountLimit,
    Integer,
    NonNegativeFloat,
    NonNegativeInt,
    Number,
    OpenSchema,
    PositiveFloat,
    PositiveFloats,
    PositiveInt,
    PositiveInts,
    PositiveUnitFloat,
    Schema,
    Seed,
    UnitFloat,
    UnitFloats,
    define_schema,
)

SchemaTable = Mapping[str, type[Schema]]

# A float is valid, because long schedules are often written as 9e4.
StepCount = Annotated[Number, Field(ge=1, multiple_of=1, description='an integer of 1 or more')]
IntFromMinusOne = Annotated[Integer, Field(ge=-1, description='an integer of -1 or more')]
Channels = PositiveInt | PositiveInts | None
Numbers = Annotated[list[Number], Field(description='a list of numbers')]
PerLevelFloats = Annotated[list[PositiveFloats], Field(description='one such list per level')]
IoURange = Annotated[tuple[UnitFloat, UnitFloat], Field(description='a (lower, upper) range')]
Size = tuple[PositiveFloat, PositiveFloat]
ImageScale = Annotated[PositiveInt | Size | list[Size], Field(description='a size in pixels, such as (1024,1024)')]

define_open_schema = partial(define_schema, OpenSchema)
define_closed_schema = partial(define_schema, Schema)

_ROI_TEST_CFG = define_open_schema('nms', score_thr=UnitFloat, max_per_img=CountLimit, mask_thr_binary=UnitFloat)
_CHANNEL_ARGUMENTS = {'in_channels': Channels, 'out_channels': Channels, 'feat_channels': Channels}

# Value constraints for the component in each role. Which keys exist is decided by the constructor of its `type`.
COMPONENT_SCHEMAS: SchemaTable = {
    '*.data_preprocessor*': define_open_schema(
        mean=Numbers | None, std=PositiveFloats | None, pad_size_divisor=PositiveInt
    ),
    '*.backbone': define_open_schema(
        in_channels=Channels, base_channels=PositiveInt, stem_channels=PositiveInt | None, frozen_stages=IntFromMinusOne
    ),
    '*.neck': define_open_schema(**_CHANNEL_ARGUMENTS, num_outs=PositiveInt),
    '*_head': define_open_schema(
        **_CHANNEL_ARGUMENTS,
        num_classes=PositiveInt,
        stacked_convs=NonNegativeInt,
        fc_out_channels=PositiveInt,
        roi_feat_size=PositiveInt,
        deform_groups=PositiveInt,
        loc_filter_thr=UnitFloat,
        reg_decoded_bbox=Boolean,
        class_agnostic=Boolean,
    ),
    '*_roi_extractor': define_open_schema(
        out_channels=Channels, featmap_strides=PositiveFloats, finest_scale=PositiveFloat
    ),
    '*anchor_generator': define_open_schema(
        strides=PositiveFloats,
        ratios=PositiveFloats | PerLevelFloats | None,
        scales=PositiveFloats | PerLevelFloats | None,
        octave_base_scale=PositiveFloat | None,
        scales_per_octave=PositiveInt | None,
    ),
    '*_coder': define_open_schema(
        target_means=Annotated[Numbers, Field(min_length=4, max_length=4, description='four numbers')],
        target_stds=Annotated[PositiveFloats, Field(min_length=4, max_length=4, description='four positive numbers')],
    ),
    '*.loss_*': define_open_schema(loss_weight=NonNegativeFloat, gamma=NonNegativeFloat, beta=NonNegativeFloat),
    '*assigner': define_open_schema(
        pos_iou_thr=PositiveUnitFloat,
        neg_iou_thr=UnitFloat | IoURange,
        min_pos_iou=UnitFloat,
        match_low_quality=Boolean,
    ),
    '*train_cfg*sampler': define_open_schema(num=PositiveInt, pos_fraction=UnitFloat, add_gt_as_proposals=Boolean),
    '*train_cfg.rcnn': define_open_schema(pos_weight=Number | None),
    '*roi_head.train_cfg': define_open_schema(pos_weight=Number | None),
    '*roi_head.test_cfg': _ROI_TEST_CFG,
    '*_dataloader.*sampler': define_open_schema(seed=Seed | None, batch_size=PositiveInt, drop_last=Boolean),
    '*.dataset': define_open_schema(seed=Seed | None),
    '*.pipeline': define_open_schema(scale=ImageScale | None, prob=UnitFloat | UnitFloats | None),
    '*.transforms': define_open_schema(prob=UnitFloat | UnitFloats | None),
    '*_evaluator': define_open_schema(iou_thrs=UnitFloat | UnitFloats | None, classwise=Boolean),
    'train_cfg': define_open_schema(max_epochs=PositiveInt, max_iters=StepCount, val_interval=StepCount),
    '*.optimizer': define_open_schema(lr=NonNegativeFloat, weight_decay=NonNegativeFloat, momentum=UnitFloat),
    'param_scheduler': define_open_schema(
        begin=NonNegativeInt,
        end=StepCount,
        start_factor=PositiveUnitFloat,
        gamma=NonNegativeFloat,
        eta_min=NonNegativeFloat | None,
        milestones=Annotated[list[NonNegativeInt], Field(description='a list of integers of 0 or more')],
    ),
    'default_hooks.logger': define_open_schema(interval=PositiveInt),
    'default_hooks.checkpoint': define_open_schema(interval=Integer, max_keep_ckpts=CountLimit),
    'log_processor': define_open_schema(window_size=PositiveInt),
}

# The keys that a library reads from a dict itself, without passing them to the constructor of a registered `type`.
# A schema is closed if the library fails on any other key. An override may add only a declared key in either case.
SECTION_SCHEMAS: SchemaTable = {
    '*_dataloader': define_closed_schema(
        *inspect.signature(DataLoader).parameters,
        'num_batch_per_epoch',
        batch_size=PositiveInt,
        num_workers=NonNegativeInt,
        persistent_workers=Boolean,
        pin_memory=Boolean,
        drop_last=Boolean,
    ),
    '*.dataset.filter_cfg': define_open_schema('min_size', filter_empty_gt=Boolean),
    '*.dataset.metainfo': define_open_schema('classes', 'palette'),
    '*.dataset.data_prefix': define_open_schema('img', 'seg'),
    'model.test_cfg.rcnn': _ROI_TEST_CFG,
    '*.nms': define_open_schema(
        *('type', 'max_num', 'score_threshold', 'split_thr', 'min_score', 'sigma', 'method'),
        iou_threshold=UnitFloat,
        class_agnostic=Boolean,
    ),
    '*.roi_layer': define_open_schema(
        'type', 'sampling_ratio', 'pool_mode', output_size=Channels, aligned=Boolean, use_torchvision=Boolean
    ),
    '*.norm_cfg': define_open_schema(
        'eps', 'momentum', 'affine', 'track_running_stats', requires_grad=Boolean, num_groups=PositiveInt
    ),
    'optim_wrapper': define_open_schema('constructor', 'paramwise_cfg', 'clip_grad', accumulative_counts=PositiveInt),
    'optim_wrapper.clip_grad': define_closed_schema(
        'type', 'norm_type', 'clip_value', 'error_if_nonfinite', 'foreach', max_norm=PositiveFloat
    ),
    'optim_wrapper.paramwise_cfg': define_open_schema(
        *('custom_keys', 'bias_lr_mult', 'bias_decay_mult', 'norm_decay_mult', 'dwconv_decay_mult'),
        *('flat_decay_mult', 'dcn_offset_lr_mult', 'bypass_duplicate'),
    ),
    '*.custom_keys.*': define_open_schema(lr_mult=NonNegativeFloat, decay_mult=NonNegativeFloat),
    'param_scheduler': define_open_schema(convert_to_iter_based=Boolean),
    'auto_scale_lr': define_open_schema(enable=Boolean, base_batch_size=PositiveInt),
    'default_hooks.*': define_open_schema('priority'),
    'custom_hooks': define_open_schema('priority'),
    'env_cfg': define_open_schema('mp_cfg', 'dist_cfg', 'resource_limit', cudnn_benchmark=Boolean),
    'env_cfg.mp_cfg': define_closed_schema('mp_start_method', 'opencv_num_threads'),
    'env_cfg.dist_cfg': define_open_schema('backend', 'init_method', 'port', 'timeout'),
    'randomness': define_closed_schema(seed=Seed | None, diff_rank_seed=Boolean, deterministic=Boolean),
}


def match_schemas(table: SchemaTable, key: str) -> list[type[Schema]]:
    """Return the schemas in `table` whose pattern matches the dotted `key`."""
    key_without_indices = re.sub(r'\.\d+\b', '', key)
    return [schema for pattern, schema in table.items() if fnmatchcase(key_without_indices, pattern)]
