"""The defaults of each guided head, the schemas of the heads' `train_cfg` and `test_cfg`, and their parsed records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from ga_plugin.core.matching import MatcherConfig
from ga_plugin.core.postprocess import PostprocessConfig
from ga_plugin.core.sampling import BalancedSampler
from ga_plugin.errors import InputError
from ga_plugin.models.task_modules.assigners import MaskedRPNAssigner
from ga_plugin.registry import build_component
from ga_plugin.utils.config_tree import get_config_value, get_type_name
from ga_plugin.utils.setting_types import (
    Boolean,
    CountLimit,
    Number,
    PositiveInt,
    PositiveUnitFloat,
    Schema,
    UnitFloat,
)
from ga_plugin.utils.validation import SchemaT, validate_settings

Config = dict[str, Any]


# In these schemas, a `Literal` is an MMDetection option of which the heads implement one value.
class SamplerSchema(Schema):
    """A `sampler` or `ga_sampler`."""

    type: Literal['RandomSampler'] = 'RandomSampler'
    num: PositiveInt = 256
    pos_fraction: UnitFloat = 0.5
    neg_pos_ub: Number = -1
    add_gt_as_proposals: Literal[False] = False


class MaxIoUAssignerSchema(Schema):
    """A `MaxIoUAssigner` whose thresholds configure a `MaskedRPNAssigner`."""

    type: str
    pos_iou_thr: PositiveUnitFloat = 0.7
    neg_iou_thr: UnitFloat = 0.3
    min_pos_iou: UnitFloat = 0.0
    match_low_quality: Boolean = True
    ignore_iof_thr: Literal[-1] = -1
    gt_max_assign_all: Literal[True] = True
    gpu_assign_thr: Any = -1  # Ignored: it affects only memory use.


class NMSSchema(Schema):
    """The `nms` of a `test_cfg`. The default `iou_threshold` depends on the head."""

    type: Literal['nms'] = 'nms'
    iou_threshold: UnitFloat


class RPNTrainSchema(Schema):
    """The `train_cfg` of `GuidedAnchorHead`. docs/configs.md describes each key."""

    assigner: Any = Field(default_factory=dict)
    sampler: Any = Field(default_factory=dict)
    ga_assigner: Any = Field(default_factory=dict)
    ga_sampler: Any = Field(default_factory=dict)
    center_ratio: UnitFloat = 0.2
    ignore_ratio: UnitFloat = 0.5
    shape_at_centers: Boolean = True
    positive_at_centers: Boolean = False
    balance_shapes: Boolean = False
    aligned_topk: PositiveInt | None = None
    use_loc_mask: Boolean = True
    allowed_border: Number = -1
    pos_weight: Number | None = -1
    debug: Any = False  # Ignored: all of MMDetection's configs have it.


class RetinaTrainSchema(RPNTrainSchema):
    """The `train_cfg` of `GuidedRetinaHead`."""

    assigner: Any = Field(default={'pos_iou_thr': 0.5, 'neg_iou_thr': 0.5, 'min_pos_iou': 0})
    sampler: Any = Field(default={'type': 'PseudoSampler'})
    ga_assigner: Any = Field(default={'pos_iou_thr': 0.5, 'neg_iou_thr': 0.4, 'min_pos_iou': 0.4})


class RPNTestSchema(Schema):
    """The `test_cfg` of `GuidedAnchorHead`, and `train_cfg.rpn_proposal`."""

    nms_pre: CountLimit = 1000
    nms: Any = Field(default_factory=dict)
    min_bbox_size: Number = 0
    max_per_img: PositiveInt = 300


class RetinaTestSchema(RPNTestSchema):
    """The `test_cfg` of `GuidedRetinaHead`."""

    max_per_img: PositiveInt = 100
    score_thr: UnitFloat = 0.05


class RoITrainSchema(Schema):
    """The `train_cfg` of `EdgeRoIHead`."""

    assigner: Any = Field(default_factory=dict)
    sampler: Any = Field(default_factory=dict)
    edge_examples: PositiveInt = 32


class RoITestSchema(Schema):
    """The `test_cfg` of `EdgeRoIHead`."""

    score_thr: UnitFloat = 0.001
    refine_thr: UnitFloat = 0
    nms: Any = Field(default_factory=dict)
    max_per_img: CountLimit = 100


@dataclass(frozen=True)
class HeadDefaults:
    """The config keys of a guided head, relative to `model`, and its defaults from the reference recipe."""

    key: str
    train_key: str
    test_key: str
    loss_prefix: str
    train_schema: type[RPNTrainSchema]
    test_schema: type[RPNTestSchema]
    nms_iou_threshold: float
    anchor_generator: Config
    bbox_coder: Config
    loss_cls: Config
    loss_bbox: Config

    @property
    def test(self) -> Config:
        """The defaults of `test_cfg`."""
        return self.test_schema(nms={'iou_threshold': self.nms_iou_threshold}).model_dump()


RPN = HeadDefaults(
    key='rpn_head',
    train_key='train_cfg.rpn',
    test_key='test_cfg.rpn',
    loss_prefix='loss_rpn_',
    train_schema=RPNTrainSchema,
    test_schema=RPNTestSchema,
    nms_iou_threshold=0.7,
    anchor_generator={},
    bbox_coder={'type': 'mmdet.DeltaXYWHBBoxCoder', 'target_stds': (0.07, 0.07, 0.11, 0.11)},
    loss_cls={'type': 'mmdet.CrossEntropyLoss', 'use_sigmoid': True},
    loss_bbox={'type': 'mmdet.SmoothL1Loss', 'beta': 1.0},
)
RETINA = HeadDefaults(
    key='bbox_head',
    train_key='train_cfg',
    test_key='test_cfg',
    loss_prefix='loss_',
    train_schema=RetinaTrainSchema,
    test_schema=RetinaTestSchema,
    nms_iou_threshold=0.5,
    anchor_generator={'strides': (8, 16, 32, 64, 128), 'octave_base_scale': 4, 'shape_std': 1.0},
    bbox_coder={'type': 'mmdet.DeltaXYWHBBoxCoder'},
    loss_cls={'type': 'mmdet.FocalLoss', 'use_sigmoid': True},
    loss_bbox={'type': 'mmdet.SmoothL1Loss', 'beta': 0.04},
)
DEFAULTS_BY_TYPE = {'ga_plugin.GuidedAnchorHead': RPN, 'ga_plugin.GuidedRetinaHead': RETINA}


@dataclass(frozen=True)
class TrainSettings:
    """The parsed `train_cfg` of a guided head."""

    assigner: MaskedRPNAssigner
    sampler: BalancedSampler | None  # None trains on every assigned anchor.
    shape_matcher_config: MatcherConfig
    shape_sampler: BalancedSampler
    center_ratio: float
    ignore_ratio: float
    shape_at_centers: bool
    positive_at_centers: bool
    balance_shapes: bool
    aligned_topk: int | None  # None takes the center cells from the geometry alone.
    use_loc_mask: bool  # False trains on every cell, and applies the mask at test time only.
    allowed_border: float  # Anchors that extend further beyond the image are ignored. Negative for no limit.
    pos_weight: float


@dataclass(frozen=True)
class SecondStageSettings:
    """The parsed `train_cfg` and `test_cfg` of `EdgeRoIHead`."""

    assigner: MaskedRPNAssigner
    sampler: BalancedSampler
    edge_examples: int  # per image
    postprocess_config: PostprocessConfig
    refine_thr: float


def parse_second_stage_settings(train_cfg: Mapping[str, Any], test_cfg: Mapping[str, Any]) -> SecondStageSettings:
    """Validate and parse the `train_cfg` and `test_cfg` of `EdgeRoIHead`."""
    train = validate_settings(RoITrainSchema, train_cfg, 'train_cfg.rcnn')
    test = validate_settings(RoITestSchema, test_cfg, 'test_cfg.rcnn')
    nms = _validate_component(NMSSchema, test.nms, 'test_cfg.rcnn.nms', iou_threshold=0.5)
    return SecondStageSettings(
        _build_assigner(train.assigner, 'train_cfg.rcnn.assigner'),
        _build_sampler(train.sampler, 'train_cfg.rcnn.sampler', instance_balanced=False),
        train.edge_examples,
        PostprocessConfig(-1, nms.iou_threshold, -1, test.max_per_img, test.score_thr),
        test.refine_thr,
    )


def parse_train_settings(train_cfg: Mapping[str, Any], defaults: HeadDefaults) -> TrainSettings:
    """Validate and parse the `train_cfg` of the guided head that has `defaults`."""
    key = defaults.train_key
    train = validate_settings(defaults.train_schema, train_cfg, key)
    if train.center_ratio > train.ignore_ratio:
        raise InputError(
            f'{key}.center_ratio={train.center_ratio} is above its ignore_ratio={train.ignore_ratio}; '
            'expected center_ratio <= ignore_ratio.'
        )
    sampler = None
    if get_type_name(train.sampler) != 'PseudoSampler':
        sampler = _build_sampler(train.sampler, f'{key}.sampler', train.balance_shapes)
    return TrainSettings(
        assigner=_build_assigner(train.assigner, f'{key}.assigner'),
        sampler=sampler,
        shape_matcher_config=_build_assigner(train.ga_assigner, f'{key}.ga_assigner').matcher_config,
        shape_sampler=_build_sampler(train.ga_sampler, f'{key}.ga_sampler', train.balance_shapes),
        center_ratio=train.center_ratio,
        ignore_ratio=train.ignore_ratio,
        shape_at_centers=train.shape_at_centers,
        positive_at_centers=train.positive_at_centers,
        balance_shapes=train.balance_shapes,
        aligned_topk=train.aligned_topk,
        use_loc_mask=train.use_loc_mask,
        allowed_border=train.allowed_border,
        pos_weight=train.pos_weight if train.pos_weight and train.pos_weight > 0 else 1.0,
    )


def parse_postprocess_config(test_cfg: Mapping[str, Any], key: str, defaults: HeadDefaults) -> PostprocessConfig:
    """Validate and parse `test_cfg`, which is at the config key `key`, for the guided head that has `defaults`."""
    test = validate_settings(defaults.test_schema, test_cfg, key)
    nms = _validate_component(NMSSchema, test.nms, f'{key}.nms', iou_threshold=defaults.nms_iou_threshold)
    score_thr = test.score_thr if isinstance(test, RetinaTestSchema) else 0
    return PostprocessConfig(test.nms_pre, nms.iou_threshold, test.min_bbox_size, test.max_per_img, score_thr)


def get_guided_head_defaults(config: Any) -> HeadDefaults | None:
    """Return the defaults of the guided head of `config`, or None if it has no guided head."""
    for type_name, defaults in DEFAULTS_BY_TYPE.items():
        if get_type_name(get_config_value(config, f'model.{defaults.key}')) == type_name:
            return defaults
    return None


def _build_assigner(assigner_cfg: Mapping[str, Any], key: str) -> MaskedRPNAssigner:
    if get_type_name(assigner_cfg) not in ('MaxIoUAssigner', 'ga_plugin.MaxIoUAssigner'):
        return build_component(MaskedRPNAssigner, dict(assigner_cfg), key)
    # An MMDetection config may replace only its rpn_head and keep its assigner.
    assigner = _validate_component(MaxIoUAssignerSchema, assigner_cfg, key)
    return MaskedRPNAssigner(
        assigner.pos_iou_thr, assigner.neg_iou_thr, assigner.min_pos_iou, assigner.match_low_quality
    )


def _build_sampler(sampler_cfg: Mapping[str, Any], key: str, instance_balanced: bool) -> BalancedSampler:
    sampler = _validate_component(SamplerSchema, sampler_cfg, key)
    return BalancedSampler(sampler.num, sampler.pos_fraction, instance_balanced, sampler.neg_pos_ub)


def _validate_component(schema: type[SchemaT], component_cfg: Any, key: str, **defaults: Any) -> SchemaT:
    """Validate `component_cfg` with `defaults` filled in, and without the scope prefix of its `type`."""
    if isinstance(component_cfg, Mapping):
        component_cfg = {**defaults, **component_cfg}
        if 'type' in component_cfg:
            component_cfg['type'] = get_type_name(component_cfg)
    return validate_settings(schema, component_cfg, key)
