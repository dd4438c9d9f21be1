"""The exported module, run in PyTorch."""

import pytest
import torch

from ga_plugin.errors import InputError
from ga_plugin.export.graph import ImageGraph
from tests.builders import SMALL_CONFIG, SMALL_PRESET, build_data_sample, build_model


@pytest.mark.parametrize(
    ('config_path', 'overrides'),
    [
        (SMALL_CONFIG, {}),
        (SMALL_CONFIG, {'model.roi_head.type': 'StandardRoIHead'}),
        (SMALL_PRESET, {'model.roi_head.num_classes': 3, 'model.use_bfloat16': False}),
    ],
    ids=['proposal-scored', 'standard', 'preset'],
)
@torch.no_grad()
def test_max_per_img_of_minus_one_equals_a_limit_that_is_never_reached(config_path, overrides):
    image = torch.randint(256, (64, 64, 3), dtype=torch.uint8)
    models = {}
    for limit in (-1, 10**6):
        torch.manual_seed(0)
        test_cfg = {'model.test_cfg.rcnn.max_per_img': limit, 'model.test_cfg.rcnn.score_thr': 0}
        models[limit] = build_model(config_path, overrides | test_cfg)
    batch = dict(inputs=[image.permute(2, 0, 1)], data_samples=[build_data_sample([], 64, 64)])
    expected = models[10**6].test_step(batch)[0].pred_instances
    assert len(expected) > 0
    assert len(models[-1].test_step(batch)[0].pred_instances) == len(expected)
    bboxes, scores, _ = ImageGraph(models[-1])(image)
    torch.testing.assert_close(scores, expected.scores)
    torch.testing.assert_close(bboxes.sort(0).values, expected.bboxes.sort(0).values, rtol=0, atol=1e-3)


def test_an_nms_option_that_the_graph_lacks_is_rejected():
    model = build_model(SMALL_CONFIG, {'model.test_cfg.rcnn.nms.max_num': 5})
    with pytest.raises(InputError, match=r'rcnn\.nms\.max_num=5 cannot be exported'):
        ImageGraph(model)
