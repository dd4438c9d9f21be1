"""Convert the config of an MMDetection Guided Anchoring detector to the components of this package."""

from typing import Any

from mmengine.config import Config

from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_type_name

HEAD_TYPES = {'GARPNHead': 'ga_plugin.GuidedAnchorHead', 'GARetinaHead': 'ga_plugin.GuidedRetinaHead'}
# MMDetection's head keeps each cell above its threshold, including padding cells, with no minimum or maximum.
MMDET_SELECTION = {'min_kept': 0.0, 'max_kept': 1.0, 'keep_padding': True}


def convert_config(config: Config) -> Any:
    """Convert `config` in place, and return the config of its guided head."""
    model: Any = config.get('model') or {}
    key = 'rpn_head' if model.get('rpn_head') else 'bbox_head'
    head: Any = model.get(key) or {}
    head_type = get_type_name(head)
    if head_type not in HEAD_TYPES:
        raise InputError(f"{config.filename} has a '{head_type}' as model.{key}; expected {' or '.join(HEAD_TYPES)}.")
    head.update(type=HEAD_TYPES[head_type], anchor_generator=_convert_anchor_generator(head), **MMDET_SELECTION)
    head.pop('init_cfg', None)
    if 'loss_loc' in head:
        head.loss_loc = _convert_component('ga_plugin.LocationLoss', head.loss_loc, 'gamma', 'alpha', 'loss_weight')
    if 'loss_shape' in head:
        head.loss_shape = _convert_component('ga_plugin.ShapeLoss', head.loss_shape, 'beta', 'loss_weight')

    train_cfg: Any = model.get('train_cfg') or {}
    test_cfg = model.get('test_cfg') or {}
    if key == 'rpn_head':
        for proposal_cfg in (train_cfg.get('rpn_proposal'), test_cfg.get('rpn')):
            _convert_proposal_cfg(proposal_cfg or {})
        train_cfg = train_cfg.get('rpn') or {}
    else:
        test_cfg['min_bbox_size'] = -1  # MMDetection's head never reads it
    if 'ga_assigner' in train_cfg:
        assigner_keys = ('pos_iou_thr', 'neg_iou_thr', 'min_pos_iou', 'match_low_quality')
        train_cfg.ga_assigner = _convert_component('ga_plugin.MaskedRPNAssigner', train_cfg.ga_assigner, *assigner_keys)

    model.backbone.init_cfg = None  # the checkpoint has every weight
    imports = (config.get('custom_imports') or {}).get('imports', [])
    config.custom_imports = {'imports': [*([imports] if isinstance(imports, str) else imports), 'ga_plugin']}
    if 'base_batch_size' in config.get('auto_scale_lr', {}):
        config.auto_scale_lr.enable = True
    return head


def _convert_component(type_name: str, source: dict[str, Any], *names: str) -> dict[str, Any]:
    return {'type': type_name, **{name: source[name] for name in names if name in source}}


def _convert_anchor_generator(head: Any) -> dict[str, Any]:
    """Remove the two anchor generators and the anchor coder from `head`, and return one equivalent generator."""
    approx = head.pop('approx_anchor_generator', None)
    square = head.pop('square_anchor_generator', None)
    if not approx or not square:
        raise InputError('The head config must set both approx_anchor_generator and square_anchor_generator.')
    coder = head.pop('anchor_coder', {})
    *_, width_std, height_std = coder.get('target_stds', [1.0] * 4)
    if width_std != height_std or any(coder.get('target_means', ())):
        raise InputError(f'anchor_coder={coder}; expected target_means of 0, and equal width and height target_stds.')
    if list(square['ratios']) != [1] or square.get('center_offset') or square.get('base_sizes'):
        raise InputError(f'square_anchor_generator={square}; expected ratios=[1.0], no center_offset or base_sizes.')
    generator = _convert_component('ga_plugin.AnchorGenerator', approx, 'strides', 'ratios', 'scales_per_octave')
    return {**generator, 'octave_base_scale': square['scales'][0], 'shape_std': width_std}


def _convert_proposal_cfg(proposal_cfg: dict[str, Any]) -> None:
    """Remove the unsupported keys. The per-level limit `nms_post` has no effect unless it is below `max_per_img`."""
    nms_post = proposal_cfg.pop('nms_post', None)
    if proposal_cfg.pop('nms_across_levels', False):
        raise InputError('nms_across_levels=True cannot be imported: suppression runs within each level.')
    if nms_post is None:
        return
    max_per_img = proposal_cfg['max_per_img']
    if nms_post < min(max_per_img, proposal_cfg.get('nms_pre', max_per_img)):
        raise InputError(f'nms_post={nms_post} cannot be imported; expected at least max_per_img={max_per_img}.')
