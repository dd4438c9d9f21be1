import json
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgb
from PIL import Image
from torchvision.ops import box_iou

from ga_plugin import Detector
from ga_plugin.datasets.io.images import read_image
from ga_plugin.visualization.head_outputs import CENTER, compute_head_outputs, load_gt_bboxes
from ga_plugin.visualization.style import VERMILION
from tests.builders import MMDET_CONFIGS, SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, run_cli


def find_highlighted_pixels(path):
    """Return the row and column indices of the pixels that have the highlight color."""
    return (np.abs(np.asarray(Image.open(path).convert('RGB')) / 255 - to_rgb(VERMILION)) < 0.02).all(2).nonzero()


def test_siamrpn_saves_every_anchor_and_highlights_the_selected_one():
    assert run_cli('draw-anchors', 'siamrpn', '--scales', 8, 16, '--out', 'first.png', '--save', 'a.npy') == 0
    assert np.load('a.npy').shape == (2890, 4)
    assert np.load('a.npy')[[0, 289]].tolist() == [[-64, -64, 104, 32], [-64, -64, 208, 64]]
    assert run_cli('draw-anchors', 'siamrpn', '--cell', 16, 0, '--out', 'right.png') == 0
    assert np.median(find_highlighted_pixels('first.png')[1]) < 350 < np.median(find_highlighted_pixels('right.png')[1])


@pytest.mark.parametrize(
    ('config', 'anchor_count'),
    [
        ('compact/rpn_r18_fpn.py', 3 * (128**2 + 64**2 + 32**2 + 16**2 + 8**2)),
        (f'{MMDET_CONFIGS}/retinanet/retinanet_r50_fpn_1x_coco.py', 9 * (100**2 + 50**2 + 25**2 + 13**2 + 7**2)),
    ],
)
def test_a_config_draws_its_sliding_window_anchors(shapes, config, anchor_count):
    flags = ['--image', shapes / 'images/1-0001.png', '--out', 'a.png', '--save', 'a.npy']
    assert run_cli('draw-anchors', 'sliding', config, *flags) == 0
    assert np.load('a.npy').shape == (anchor_count, 4)
    assert len(find_highlighted_pixels('a.png')[0]) > 100


def test_guided_draws_more_with_annotations_and_a_second_model(trained_dir, shapes):
    model = [SMALL_CONFIG, get_last_checkpoint(trained_dir)]
    command = ['draw-anchors', 'guided', *model, shapes / 'images/0-0001.png']
    assert run_cli(*command, '--out', 'a.png') == 0
    assert run_cli(*command, '--out', 'b.png', '--annotations', shapes / 'train.json', '--plain', *model) == 0
    assert Image.open('b.png').height > Image.open('a.png').height
    assert len(find_highlighted_pixels('a.png')[0]) > 100


def test_head_outputs_are_in_the_coordinates_of_the_original_image(trained_dir, shapes):
    image_path = shapes / 'images/0-0001.png'
    gt_bboxes = 2 * load_gt_bboxes(image_path, shapes / 'train.json')
    x, y, w, h = json.loads((shapes / 'train.json').read_text())['annotations'][0]['bbox']
    assert gt_bboxes[0].tolist() == [2 * x, 2 * y, 2 * (x + w), 2 * (y + h)]
    upscaled_image = read_image(image_path).repeat(2, 0).repeat(2, 1)
    gt_center = [2 * x + w, 2 * y + h]
    detector = Detector(SMALL_CONFIG, get_last_checkpoint(trained_dir), 'cpu')
    outputs = compute_head_outputs(detector.model, detector.prepare(upscaled_image), gt_bboxes, point=gt_center)

    assert box_iou(gt_bboxes, outputs.proposals).amax(1).mean() > 0.6
    assert box_iou(gt_bboxes, outputs.anchors).amax(1).mean() > 0.5
    anchor_center = outputs.cell_anchors.view(2, 2).mean(0)
    assert (anchor_center - torch.tensor(gt_center)).norm() <= 2 * outputs.cell_stride
    torch.testing.assert_close(outputs.regular_points.mean(0), anchor_center)
    level_steps = [(level, 2 * level.stride) for level in outputs.levels]
    assert all(level.extent[0] == -step / 2 for level, step in level_steps)
    assert any(
        level.region_labels[round(gt_center[1] / step), round(gt_center[0] / step)] == CENTER
        for level, step in level_steps[:3]
    )


@pytest.mark.parametrize(
    ('flags', 'message'),
    [
        (['--ratios', 100], 'truncates'),
        (['--scales', 0], 'positive numbers'),
        (['--anchor', 1445], 'from 0 to 1444'),
        (['--score-size', 100_000], 'at most'),
        (['--save', 'a.png'], 'different files'),
        (['--out', 'a.txt'], "suffix '.txt'; expected .png"),
    ],
)
def test_bad_input_is_rejected(run_expecting_error, flags, message):
    assert message in run_expecting_error('draw-anchors', 'siamrpn', '--out', 'a.png', *flags)
    assert not list(Path().iterdir())
