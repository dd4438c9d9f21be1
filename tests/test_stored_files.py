"""Each format that users may have stored still opens. The samples are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ga_plugin import Detector, read_proposals
from ga_plugin.checkpoint.io import read_checkpoint
from ga_plugin.errors import InputError
from ga_plugin.sweep.results import SweepResult
from tests.cli.commands import get_last_checkpoint, run_cli

SAMPLES = Path(__file__).parent / 'samples'


@pytest.mark.trains
def test_a_checkpoint_of_format_1_predicts_as_it_did_and_resumes():
    config = SAMPLES / 'tiny.py'
    checkpoint = SAMPLES / 'checkpoint_v1.pth'
    assert Detector(config, checkpoint).classes == ('rectangle', 'ellipse', 'triangle')
    for model in ([config, checkpoint], [checkpoint]):
        assert run_cli('test', *model, '--save-proposals', 'proposals.npz') == 0
        scores = read_proposals('proposals.npz')[0].proposals[:10, 4]
        expected_scores = read_proposals(SAMPLES / 'proposals_v1.npz')[0].proposals[:10, 4]
        np.testing.assert_allclose(scores, expected_scores, rtol=0.01)
    assert run_cli('train', config, '--resume', checkpoint, '--work-dir', 'run') == 0
    assert read_checkpoint(get_last_checkpoint('run'))['optimizer']['state'][0]['step'] == 4


def test_a_preset_model_of_format_1_gives_the_detections_that_it_gave():
    """The sample is `presets/fast.py` with narrow layers on timm's `test_efficientnet`, trained from scratch."""
    pixels = np.full((150, 200, 3), 90, np.uint8)
    pixels[20:70, 30:110] = (40, 60, 230)
    pixels[85:135, 130:170] = (220, 200, 30)
    # Whether bfloat16 is used depends on the CPU.
    detector = Detector(SAMPLES / 'preset_v1.safetensors', device='cpu', cfg_options=['model.use_bfloat16=False'])
    assert detector.classes == ('rectangle', 'ellipse', 'triangle')
    assert detector.score_thr == pytest.approx(0.01031566)

    detections = detector(pixels)
    assert len(detections) == 44
    for index, name, score, box in [
        (0, 'triangle', 0.01855, (16.54, 33.81, 73.14, 65.09)),
        (1, 'triangle', 0.01834, (47.57, 21.49, 104.72, 53.35)),
        (2, 'triangle', 0.01745, (53.03, 33.69, 110.78, 65.32)),
        (9, 'rectangle', 0.01512, (47.46, 21.49, 104.62, 53.35)),
    ]:
        assert detections[index].name == name
        assert detections[index].score == pytest.approx(score, abs=2e-5)
        assert detections[index].box == pytest.approx(box, abs=0.02)


def test_proposals_of_format_1():
    (image,) = read_proposals(SAMPLES / 'proposals_v1.npz')
    assert (image.image_id, image.file_name, image.proposals.shape) == (1, '1-0001.png', (141, 5))
    assert image.proposals[0].tolist() == pytest.approx([0.189617, 31.10458, 126.7637, 161.5396, 0.00571262])


def test_a_sweep_result_of_format_1():
    result = SweepResult.read(SAMPLES / 'sweep_result_v1.json')
    assert (result.name, result.seed, result.metrics['proposal/AR@300']) == ('tiny', 0, 0.1)
    assert result.settings['model']['rpn_head']['in_channels'] == 8


def test_a_later_format_asks_for_an_upgrade():
    newer_meta = dict(ga_plugin_format=2)
    torch.save(dict(state_dict={}, meta=newer_meta), 'a.pth')
    np.savez('a.npz', **newer_meta)
    Path('a.json').write_text(json.dumps(newer_meta))
    for read, name in ((read_checkpoint, 'a.pth'), (read_proposals, 'a.npz'), (SweepResult.read, 'a.json')):
        with pytest.raises(InputError, match='Upgrade'):
            read(Path(name))
