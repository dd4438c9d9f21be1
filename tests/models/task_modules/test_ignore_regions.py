"""A crowd or an ignored box is neither a positive nor a negative, in either stage."""

import pytest
import torch
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.structures import InstanceData

from ga_plugin.config.loading import get_packaged_config_root, load_config
from ga_plugin.config.replacements import replace_unsafe_components
from ga_plugin.utils.config_tree import iter_nested_dicts
from tests.builders import MMDET_CONFIGS, SMALL_CONFIG, build_data_sample, generate_pyramid


def make_instances(*bboxes):
    return InstanceData(bboxes=torch.tensor(bboxes).float().view(-1, 4), labels=torch.zeros(len(bboxes)).long())


@pytest.mark.parametrize(
    'path',
    [
        get_packaged_config_root() / 'compact/ga-faster-rcnn_r18_fpn.py',
        get_packaged_config_root() / 'compact/cascade-rcnn_r18_fpn.py',
        get_packaged_config_root() / 'coco/retinanet_r50_fpn_1x.py',
        MMDET_CONFIGS / 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    ],
    ids=lambda path: path.stem,
)
def test_every_assigner_ignores_priors_on_a_crowd_except_positives(path):
    config = load_config(path)
    replace_unsafe_components(config)
    # The gt box, a part of the crowd, the whole crowd, and background.
    priors = InstanceData(
        priors=make_instances([0, 0, 20, 20], [50, 50, 70, 70], [0, 0, 100, 100], [200, 0, 220, 20]).bboxes
    )
    assigners = [
        stage_cfg['assigner'] for stage_cfg in iter_nested_dicts(config.model.train_cfg) if 'assigner' in stage_cfg
    ]
    assert assigners
    for assigner in map(TASK_UTILS.build, assigners):
        crowd = make_instances([0, 0, 100, 100])
        assert assigner.assign(priors, make_instances([0, 0, 20, 20]), crowd).gt_inds.tolist() == [1, -1, -1, 0]
        assert assigner.assign(priors, make_instances(), crowd).gt_inds.tolist() == [-1, -1, -1, 0]


@pytest.mark.parametrize('is_crowded', [False, True])
def test_the_guided_head_has_no_negatives_on_a_crowd(is_crowded):
    model_cfg = load_config(SMALL_CONFIG).model
    head = MODELS.build(dict(model_cfg.rpn_head, train_cfg=model_cfg.train_cfg.rpn))
    data_sample = build_data_sample([], 96, 96)
    data_sample.ignored_instances = make_instances([-500, -500, 600, 600]) if is_crowded else make_instances()
    losses = head.loss(generate_pyramid(96, 96, channels=32), [data_sample])
    assert [bool(losses[name] == 0) for name in ('loss_rpn_loc', 'loss_rpn_cls')] == [is_crowded] * 2
