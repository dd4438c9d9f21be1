import pytest
import torch
from mmdet.registry import MODELS
from mmengine.evaluator import Evaluator
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ga_plugin.config.loading import load_config
from ga_plugin.evaluation.miss_reasons import MissReason
from tests.builders import build_data_sample


class OutputRecorder(Evaluator):
    """An evaluator that stores the loop's last outputs."""

    def __init__(self):
        super().__init__([])

    def process(self, data_samples, data_batch=None):
        self.outputs = data_samples


def make_batch(image):
    data_sample = build_data_sample([], *image.shape[1:])
    instances = [dict(bbox=[10, 10, 11, 11])]  # smaller than any anchor
    data_sample.set_metainfo(dict(scale_factor=(2, 4), ori_shape=(200, 400), instances=instances))
    return dict(inputs=[image], data_samples=[data_sample])


def run_with_hook(model, image, mode):
    """Return the output for `image` under mmengine's own runner, which MMDetection's train.py and test.py use."""
    recorder = OutputRecorder()
    loop_options = {
        f'{mode}_dataloader': DataLoader([image], collate_fn=lambda images: make_batch(images[0])),
        f'{mode}_evaluator': recorder,
        f'{mode}_cfg': {},
    }
    runner = Runner(model, 'work_dir', custom_hooks=[dict(type='ga_plugin.ProposalHook')], **loop_options)
    getattr(runner, mode)()
    return recorder.outputs[0]


@pytest.mark.parametrize(('head_type', 'mode'), [('guided', 'val'), ('plain', 'test')])
@torch.no_grad()
def test_one_backbone_pass_gives_1000_proposals_and_the_detections_of_300(head_type, mode, mmdet_scope):
    config = load_config(f'two_stage/{head_type}_300_iou60.py')
    config.model.test_cfg.rpn.nms_pre = 3000  # an untrained head's top scores are all on one level
    config.model.backbone.depth = 18
    config.model.neck.in_channels = [64, 128, 256, 512]
    model = MODELS.build(config.model).eval()
    image = 128 + 58 * torch.randn(3, 800, 800)
    backbone_calls = []
    model.backbone.register_forward_hook(lambda *args: backbone_calls.append(None))

    output = run_with_hook(model, image, mode)
    assert len(backbone_calls) == 1
    (expected,) = model.test_step(make_batch(image))

    assert len(output.pred_proposals) == 1000
    assert output.pred_proposals.bboxes.amax(0)[2:].tolist() == [400, 200]  # in pixels of the original image
    assert output.miss_reasons[0] in (MissReason.NO_KEPT_CELL, MissReason.NO_FITTING_ANCHOR)
    assert len(expected.pred_instances) == 100
    assert torch.equal(output.pred_instances.bboxes, expected.pred_instances.bboxes)
    assert 'pred_proposals' not in expected
