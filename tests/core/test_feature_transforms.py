import pytest
import torch

from ga_plugin.core.feature_transforms import FeatureSpec, ResizeCropTransform


def test_boxes_are_scaled_translated_and_clipped():
    transform = ResizeCropTransform(scale=(2, 0.5), offset=(20, 5), size=(64, 32))
    bboxes, visibility = transform.apply_bboxes(torch.tensor([[10.0, 10, 20, 30], [0, 10, 20, 30], [0, 0, 5, 5]]))
    assert bboxes[:2].tolist() == [[0, 0, 20, 10], [0, 0, 20, 10]]
    assert visibility.tolist() == [1, 0.5, 0]


@pytest.mark.parametrize('spec', [FeatureSpec(2, 4, 0.5), FeatureSpec(2, 16, 8)])
def test_features_and_boxes_get_the_same_transform(seed, spec):
    """Each cell holds the coordinates of its center, so a resampled cell holds its source position."""

    def make_center_map(height, width):
        return (
            torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing='xy')) * spec.stride
            + spec.origin
        )

    transform = ResizeCropTransform.sample(320, 256, 1.5, 1.2, 0.5)
    source = make_center_map(256 // spec.stride, 320 // spec.stride).float()
    sampled = transform.apply_features(source, spec)
    assert [side * spec.stride % 32 for side in sampled.shape[1:]] == [0, 0]
    source_points = sampled[:, 1:5, 1:5].flatten(1).T
    expected = make_center_map(*sampled.shape[1:])[:, 1:5, 1:5].flatten(1).T
    transformed_points = transform.apply_bboxes(source_points.repeat(1, 2))[0][:, :2]
    torch.testing.assert_close(transformed_points, expected.float(), atol=1e-3, rtol=0)
