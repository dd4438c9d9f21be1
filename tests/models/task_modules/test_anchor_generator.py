import hashlib
import math

import pytest
import torch
from mmdet.models.task_modules import AnchorGenerator as MMDetGenerator

from ga_plugin import AnchorGenerator
from ga_plugin.errors import InputError


@pytest.mark.parametrize('scales', [dict(scales=[8, 16]), dict(octave_base_scale=8, scales_per_octave=3)])
def test_sliding_window_anchors_equal_those_of_mmdetection(scales):
    options = dict(strides=[4, 8], ratios=[0.5, 1, 2], **scales)
    featmap_sizes = [(3, 4), (2, 2)]
    anchors = [
        generator_type(**options).grid_priors(featmap_sizes, device='cpu')
        for generator_type in (AnchorGenerator, MMDetGenerator)
    ]
    torch.testing.assert_close(*anchors)


def test_guided_sizes_equal_hand_computed_values():
    shape_preds = torch.tensor([[0, 0], [math.log(2) / 0.14, -math.log(4) / 0.14]])
    guided_sizes = AnchorGenerator().decode_guided_sizes(shape_preds, torch.tensor([0, 2]))
    assert guided_sizes.flatten().tolist() == pytest.approx([32, 32, 256, 32])


@pytest.mark.parametrize('options', [dict(ratios=[]), dict(scales=8), dict(ratios=[1, -1]), dict(strides=[8, 4])])
def test_the_error_names_the_invalid_setting(options):
    with pytest.raises(InputError, match=f'anchor_generator.{next(iter(options))}'):
        AnchorGenerator(**options)


def build_siamrpn_generator(stride=8, ratios=(0.33, 0.5, 1, 2, 3), scales=(8,)):
    return AnchorGenerator([stride], ratios, scales)


def test_default_siamrpn_anchors_have_the_published_sizes_and_order():
    anchors = build_siamrpn_generator().siamrpn_anchors()
    maps = build_siamrpn_generator().siamrpn_anchors(maps=True)
    assert (anchors.shape, maps.shape) == ((1445, 4), (4, 5, 17, 17))
    assert anchors[:: 17 * 17, 2:].tolist() == [[104, 32], [88, 40], [64, 64], [40, 80], [32, 96]]
    assert (build_siamrpn_generator().siamrpn_anchors(corners=True)[0] + 128).tolist() == [12, 48, 116, 80]
    assert maps[:, 3, 2, 16].tolist() == anchors[3 * 289 + 2 * 17 + 16].tolist() == [64, -48, 40, 80]


@pytest.mark.parametrize(
    ('options', 'score_size', 'digest'),
    [
        (dict(), 17, 'ad536a2bb9e44b36'),
        (dict(scales=[8, 16]), 25, '2f7ec0535c3df39d'),
        (dict(stride=16, ratios=[0.2, 0.7, 1.5], scales=[2.5, 4]), 12, '145043948c6bb1f4'),
    ],
)
def test_siamrpn_anchors_equal_those_of_pysot(options, score_size, digest):
    """Each digest is of the float32 output of `SiamRPNTracker.generate_anchor` in STVIR/pysot."""
    anchors = build_siamrpn_generator(**options).siamrpn_anchors(score_size)
    assert hashlib.sha256(anchors.numpy().tobytes()).hexdigest().startswith(digest)
