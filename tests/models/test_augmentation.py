import pytest
import torch
from mmengine.structures import InstanceData

from ga_plugin.core.feature_transforms import MIN_VISIBILITY
from ga_plugin.models.augmentation import AugmentSchema, augment_pixels
from tests.builders import build_data_sample

SETTINGS = AugmentSchema(prob=1, max_zoom=1.6, max_stretch=1.15, crop=0.75, mosaic_prob=0.5)
# (height, width, box). Image i has one rectangle of label i, which is drawn in channel i.
SCENES = ((128, 160, (40, 30, 100, 90)), (160, 96, (10, 60, 70, 140)), (100, 100, (20, 20, 80, 60)))


def build_scenes():
    images = torch.full((len(SCENES), 3, 160, 160), 9.0)  # the padding, which no patch may read
    data_samples = []
    for label, (height, width, (x1, y1, x2, y2)) in enumerate(SCENES):
        images[label, :, :height, :width] = 0
        images[label, label, y1:y2, x1:x2] = 1
        data_samples.append(build_data_sample([x1, y1, x2, y2], height, width))
        data_samples[-1].gt_instances.labels[:] = label
    return images, data_samples


def draw_boxes(bboxes, margin, shape):
    mask = torch.zeros(shape, dtype=torch.bool)
    for x1, y1, x2, y2 in (bboxes + torch.tensor([-margin, -margin, margin, margin])).round().clamp(min=0).long():
        mask[y1:y2, x1:x2] = True
    return mask


@pytest.mark.parametrize('mosaic_prob', [0, 1])
def test_boxes_and_labels_follow_their_pixels(seed, mosaic_prob):
    canvases, data_samples = augment_pixels(*build_scenes(), SETTINGS.model_copy(update={'mosaic_prob': mosaic_prob}))
    assert canvases.shape == (3, 3, 128, 128)
    assert canvases.max() <= 1 + 1e-5
    assert sum(len(data_sample.gt_instances) for data_sample in data_samples) > 0
    for canvas, data_sample in zip(canvases, data_samples, strict=True):
        assert data_sample.img_shape == data_sample.pad_shape == (128, 128)
        gt_instances = data_sample.gt_instances
        for label, channel in enumerate(canvas):
            gt_bboxes = gt_instances.bboxes[gt_instances.labels == label]
            assert (channel[draw_boxes(gt_bboxes, -1, channel.shape)] > 0.5).all()
            annotated_mask = draw_boxes(torch.cat([gt_bboxes, data_sample.ignored_instances.bboxes]), 1, channel.shape)
            assert (channel[~annotated_mask] < 0.5).all()


def test_a_mostly_cropped_box_is_ignored_and_a_crowd_stays_ignored():
    data_sample = build_data_sample([0, 0, 256, 256], 256, 256)
    data_sample.ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 256, 256]]))
    assert MIN_VISIBILITY > 0.5**2
    _, (cropped,) = augment_pixels(torch.zeros(1, 3, 256, 256), [data_sample], AugmentSchema(prob=1, crop=0.5))
    assert len(cropped.gt_instances) == 0
    assert cropped.ignored_instances.bboxes.tolist() == [[0, 0, 128, 128]] * 2


def test_a_probability_of_zero_changes_nothing():
    images, data_samples = build_scenes()
    canvases, augmented_samples = augment_pixels(images, data_samples, SETTINGS.model_copy(update={'prob': 0}))
    assert canvases is images
    assert augmented_samples is data_samples
