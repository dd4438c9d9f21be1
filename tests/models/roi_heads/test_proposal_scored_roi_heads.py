import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData

from ga_plugin.config.loading import load_config
from tests.builders import SMALL_CONFIG, build_data_sample, generate_pyramid, generate_random_bboxes


def test_the_score_is_the_mmdet_score_times_the_square_root_of_the_proposal_score():
    model = load_config(SMALL_CONFIG).model
    options = dict(model.roi_head, test_cfg=model.test_cfg.rcnn)
    head = MODELS.build(options)
    mmdet_head = MODELS.build(dict(options, type='StandardRoIHead'))
    mmdet_head.load_state_dict(head.state_dict())
    proposals = [
        InstanceData(bboxes=generate_random_bboxes(count, 96, 96), scores=torch.full([count], 0.25))
        for count in (20, 0)
    ]
    arguments = generate_pyramid(96, 96, batch_size=2, channels=32), proposals, [build_data_sample([], 96, 96)] * 2

    detections, empty_detections = head.predict(*arguments)
    expected, _ = mmdet_head.predict(*arguments)
    assert len(empty_detections) == 0 < len(detections)
    torch.testing.assert_close((detections.bboxes, detections.labels), (expected.bboxes, expected.labels))
    torch.testing.assert_close(detections.scores, expected.scores / 2)


def test_score_thr_applies_to_the_reported_score():
    model = load_config(SMALL_CONFIG).model
    model.test_cfg.rcnn.score_thr = 0.15  # an untrained head gives each class about 0.25
    head = MODELS.build(dict(model.roi_head, test_cfg=model.test_cfg.rcnn))
    proposals = InstanceData(bboxes=generate_random_bboxes(50, 96, 96), scores=torch.rand(50))
    (detections,) = head.predict(generate_pyramid(96, 96, channels=32), [proposals], [build_data_sample([], 96, 96)])
    assert 0.15 < detections.scores.min() < 0.17
