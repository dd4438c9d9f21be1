"""Convert an MMDetection Guided Anchoring checkpoint and its config."""

import io
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import revert_sync_batchnorm

from ga_plugin.checkpoint.io import build_inference_meta, get_saved_classes, read_checkpoint
from ga_plugin.checkpoint.mmdet_config import convert_config
from ga_plugin.checkpoint.state_dict_checks import check_state_dict
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.data import set_num_classes
from ga_plugin.config.loading import load_config
from ga_plugin.errors import InputError
from ga_plugin.models.detectors.submodules import get_dense_head
from ga_plugin.utils.files import FORMAT_KEY, write_atomic
from ga_plugin.utils.output_paths import OutputType, check_output_paths

PROBE_SIZE = 256  # pixels


def import_checkpoint(config_name: str, checkpoint: Path, out_dir: Path) -> str:
    """Write the converted `config_name` and `checkpoint` to `out_dir`, and return a summary for the user."""
    config = load_config(config_name)
    stem = Path(config_name).stem
    config_path = out_dir / f'{stem}.py'
    weights_path = out_dir / f'{stem}.pth'
    check_output_paths([(config_path, OutputType.NEW_FILE), (weights_path, OutputType.NEW_FILE)])
    head_config = convert_config(config)
    source_checkpoint = read_checkpoint(checkpoint)
    if FORMAT_KEY in source_checkpoint['meta']:
        raise InputError(f'{checkpoint} is a ga-plugin checkpoint already.')
    if classes := get_saved_classes(source_checkpoint) or source_checkpoint['meta'].get('CLASSES'):
        set_num_classes(config, len(classes))
    with convert_build_errors(config):
        model = revert_sync_batchnorm(MODELS.build(config.model)).eval()
    # Without `meta`, because the check rejects a checkpoint whose stored config names MMDetection's head.
    check_state_dict(model, {**source_checkpoint, 'meta': {}}, checkpoint)
    model.load_state_dict(source_checkpoint['state_dict'], strict=False)

    summary = 'Its location map is not inverted, and selects the same cells as before.'
    if _is_inverted(model):
        for parameter in get_dense_head(model).conv_loc.parameters():
            parameter.data.neg_()
        head_config.min_kept = 1.0
        summary = (
            'Its location map was inverted, and is now negated. The config keeps every cell, as in training. '
            'For a sparse head, set min_kept=0.01 and max_kept=0.1 there.'
        )
    meta = build_inference_meta(config.to_dict(), {'classes': tuple(classes or ())})
    content = io.BytesIO()
    torch.save({'meta': meta, 'state_dict': model.state_dict()}, content)
    config.update(load_from=str(weights_path.absolute()), resume=False, work_dir=f'work_dirs/{stem}_imported')
    write_atomic(weights_path, content.getvalue())
    write_atomic(config_path, config.pretty_text)
    return f'Wrote {config_path} and {weights_path}. {summary}'


@torch.no_grad()
def _is_inverted(model: Any) -> bool:
    """In a blank image nearly every cell is background, which has a negative logit unless the map is inverted."""
    feats = model.extract_feat(torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE))
    _, loc_logits, _ = get_dense_head(model)(feats)
    return bool(loc_logits.median() > 0)
