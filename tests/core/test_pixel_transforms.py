import pytest
import torch

from ga_plugin.core.pixel_transforms import Patch, jitter_colors, render_patches, sample_crop, sample_mosaic


def test_a_patch_maps_boxes_as_worked_out_on_paper():
    patch = Patch(0, source_start=(10, 20), source_size=(40, 30), start=(100, 5), size=(80, 15))
    bboxes, visibility = patch.apply_bboxes(torch.tensor([[20.0, 30, 30, 40], [0, 20, 20, 30], [60, 0, 70, 10]]))
    assert bboxes[:2].tolist() == [[120, 10, 140, 15], [100, 5, 120, 10]]
    assert visibility.tolist() == [1, 0.5, 0]


@pytest.mark.parametrize('image_sizes', [[(90, 60), (30, 100), (200, 150)], [(1, 1)], [(500, 2)]])
def test_patches_stay_inside_their_image_and_the_canvas_and_never_overlap(seed, image_sizes):
    for patches in (sample_mosaic(0, image_sizes, (96, 64), 2, 1.2), [sample_crop(0, image_sizes, (96, 64), 2, 1.2)]):
        assert 0 in [patch.image_index for patch in patches]
        for patch in patches:
            for axis in range(2):
                source_end = patch.source_start[axis] + patch.source_size[axis]
                assert 0 <= patch.source_start[axis] < source_end <= image_sizes[patch.image_index][axis]
        canvas = render_patches(torch.ones(len(image_sizes), 3, 150, 500), [patches], (96, 64))
        assert canvas[0, 0].count_nonzero() == sum(patch.size[0] * patch.size[1] for patch in patches)


def test_the_zoom_covers_its_range_and_stays_within_it():
    patches = [sample_crop(0, [(400, 300)], (200, 200), 1.6, 1) for _ in range(300)]
    zooms = torch.tensor([patch.size[0] / patch.source_size[0] for patch in patches])
    assert zooms.min() == pytest.approx(1 / 1.6, rel=0.03)
    assert zooms.max() == pytest.approx(1.6, rel=0.03)


def test_color_jitter_changes_each_image_differently_and_keeps_its_hue(seed):
    images = torch.randn(1, 3, 4, 5).expand(2, -1, -1, -1)
    jittered = jitter_colors(images, 0.4)
    assert not torch.allclose(jittered[0], jittered[1], atol=1e-3)

    def compute_hue(pixels):
        red, green, blue = pixels.unbind(1)
        return torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue)

    torch.testing.assert_close(compute_hue(jittered), compute_hue(images), atol=1e-3, rtol=0)
    assert torch.equal(jitter_colors(images, 0), images)
