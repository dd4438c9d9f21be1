import cv2
import numpy as np
import pytest

from ga_plugin.datasets.io.images import fit_range_to_files
from ga_plugin.datasets.io.intensity import convert_to_uint8, fit_intensity_range, parse_intensity_range
from ga_plugin.errors import InputError

THERMAL_RANGE = 7875, 8125  # 7900 to 8100, with a margin of 200 / 8


def build_image(background=7900, foreground=8100, size=64):
    image = np.full((size, size), background, np.uint16)
    image[20:28, 20:28] = foreground
    return image


@pytest.mark.parametrize(
    ('stored', 'expected'),
    [
        ([7900, 8100], [26, 230]),
        ([100, 250], [100, 250]),
        ([160, 4000], [10, 249]),
        ([60 * 257, 230 * 257], [60, 230]),
        ([0, 65535], [0, 255]),
        ([0, 4095], [0, 255]),
    ],
)
def test_a_narrow_range_is_stretched_and_a_wide_one_keeps_its_bit_depth(stored, expected):
    intensity_range = fit_intensity_range([build_image(*stored)])
    assert convert_to_uint8(np.array(stored, np.uint16), intensity_range).tolist() == expected


def test_defective_pixels_and_fill_values_in_every_image_do_not_change_the_range():
    image = build_image()
    image[5, 5] = 16383
    image[40:43, 40:43] = 16383
    image[:, 50] = 12
    image[-10:, :20] = 0
    assert fit_intensity_range([image] * 3) == THERMAL_RANGE


def test_an_outlier_image_does_not_change_the_range():
    assert fit_intensity_range([build_image()] * 4 + [build_image(300, 60000)]) == THERMAL_RANGE


def test_a_small_object_is_not_clipped():
    assert fit_intensity_range([build_image(size=512)]) == THERMAL_RANGE


def test_the_range_covers_the_drift_between_images():
    images = [build_image(7900 + drift, 8100 + drift) for drift in range(0, 601, 100)]
    assert fit_intensity_range(images) == (7800, 8800)


def test_only_16bit_files_are_fitted():
    paths = [f'{index}.png' for index in range(3)] + ['a.jpg']
    for path in paths:
        cv2.imwrite(path, np.zeros((8, 8), np.uint8))
    assert fit_range_to_files(paths) is None
    cv2.imwrite('thermal.png', build_image()[..., None].repeat(3, 2))
    assert fit_range_to_files([*paths, 'thermal.png']) == THERMAL_RANGE


@pytest.mark.parametrize('value', [4095, (5, 5), (-1, 5), (0, 65536), (0, 1.5), 'ab', (1, 2, 3)])
def test_an_invalid_range_is_rejected(value):
    with pytest.raises(InputError, match='intensity_range is'):
        parse_intensity_range(value)
