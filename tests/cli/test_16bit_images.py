"""One intensity range, from training to every command that reads an image."""

import base64
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from ga_plugin import Detector
from ga_plugin.checkpoint.onnx_metadata import build_onnx_metadata
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import resolve_training_config
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.models.predictor import Predictor
from tests.builders import SMALL_CONFIG
from tests.cli.commands import SMALL_IMAGE_OPTIONS, get_last_checkpoint, run_cli

SIZE = 96
EXPECTED_RANGE = 7875, 8125  # 7900 to 8100, with a margin of 200 / 8
EXPECTED_LEVELS = [26, 230, 255]  # of the background, the object and the hot pixel
TRAIN_FLAGS = ('--max-iters', 2, '--cfg-options', 'train_dataloader.batch_size=2', *SMALL_IMAGE_OPTIONS)


def write_thermal_dataset(root, foreground=8100):
    """Write a warm square on a cool background, with one hot pixel. The validation image also has a hotter area."""
    (root / 'images').mkdir(parents=True, exist_ok=True)
    for split, image_count in (('train', 2), ('val', 1)):
        images = []
        annotations = []
        for index in range(image_count):
            x = 20 + 10 * index
            pixels = np.full((SIZE, SIZE), 7900, np.uint16)
            pixels[30:70, x : x + 40] = foreground
            pixels[0, 0] = 65535
            if split == 'val':
                pixels[-8:, -8:] = 30000
            cv2.imwrite(str(root / f'images/{split}{index}.png'), pixels)
            images.append(dict(id=index, file_name=f'{split}{index}.png'))
            annotations.append(dict(id=index, image_id=index, category_id=1, bbox=[x, 30, 40, 40]))
        content = dict(images=images, annotations=annotations, categories=[dict(id=1, name='warm')])
        (root / f'{split}.json').write_text(json.dumps(content))


def get_report_contrast(path):
    jpeg = re.search(r'base64,([\w+/=]+)', Path(path).read_text())[1]
    gray = cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_GRAYSCALE)
    height, width = gray.shape
    return int(gray[height // 2, width // 2]) - int(gray[height // 8, width // 2])


@pytest.fixture(scope='session')
def thermal_root(get_cached_directory):
    def train_model(root):
        write_thermal_dataset(root / 'data')
        assert run_cli('train', SMALL_CONFIG, '--data', root / 'data', '--work-dir', root / 'run', *TRAIN_FLAGS) == 0

    return get_cached_directory('thermal', train_model)


@pytest.mark.parametrize('tile_size', [None, 64])
def test_the_datasets_use_the_range_of_the_training_set(tile_size):
    write_thermal_dataset(Path('data'))
    resolved = resolve_training_config(SMALL_CONFIG, Options([DataSource(Path('data'))], tile_size=tile_size))
    for dataset in (resolved.data.training_set, resolved.data.validation_set):
        pixels = dataset.pipeline.transforms[0](dataset.get_data_info(0))['img']
        assert np.unique(pixels).tolist() == EXPECTED_LEVELS


def test_a_config_for_8bit_data_has_no_range(trained_dir):
    assert 'intensity_range' not in (trained_dir / 'small.py').read_text()
    assert 'intensity_range' not in Detector(trained_dir).config.pretty_text


def test_every_form_of_a_model_applies_its_range(thermal_root):
    path = thermal_root / 'data/images/val0.png'
    checkpoint = get_last_checkpoint(thermal_root / 'run')
    for arguments in ([thermal_root / 'run'], [checkpoint], [SMALL_CONFIG, checkpoint]):
        detector = Detector(*arguments)
        for image in (path, Image.open(path)):
            assert np.unique(detector.load(image).pixels).tolist() == EXPECTED_LEVELS
    assert np.unique(detector(path).draw(score_thr=1)).tolist() == EXPECTED_LEVELS
    metadata = build_onnx_metadata(detector.config, dict(meta=dict(dataset_meta=dict(classes=['a']))), ['a'], 0.3)
    assert metadata['preprocessing']['intensity_range'] == EXPECTED_RANGE


def test_a_model_without_a_range_scales_by_bit_depth_unless_overridden(trained_dir):
    cv2.imwrite('a.png', np.array([[7900, 8100]], np.uint16).repeat(2, 0))
    assert Detector(trained_dir).load('a.png').pixels[0, :, 0].tolist() == [123, 126]
    detector = Detector(trained_dir, cfg_options=['intensity_range=7875,8125'])
    assert detector.load('a.png').pixels[0, :, 0].tolist() == [26, 230]


def test_reports_and_drawings_use_the_range(thermal_root):
    assert run_cli('test', thermal_root / 'run', '--work-dir', 'out', '--show-dir', 'drawings') == 0
    for report in (thermal_root / 'run/report.html', 'out/report.html'):
        assert get_report_contrast(report) == pytest.approx(230 - 26, abs=5)
    (drawing,) = Path('drawings').iterdir()
    assert cv2.imread(str(drawing))[55, 40, 0] == pytest.approx(230, abs=5)


def test_tiled_evaluation_uses_the_range(thermal_root, monkeypatch):
    levels = []
    detect_in_tiles = Predictor.predict_tiled

    def record_levels(self, pixels, *args):
        levels.append(np.unique(pixels).tolist())
        return detect_in_tiles(self, pixels, *args)

    monkeypatch.setattr(Predictor, 'predict_tiled', record_levels)
    assert run_cli('test', thermal_root / 'run', '--work-dir', 'out', '--tile') == 0
    assert levels == [EXPECTED_LEVELS]


def test_a_resumed_run_keeps_its_range_when_the_data_changes(thermal_root):
    shutil.copy(get_last_checkpoint(thermal_root / 'run'), 'start.pth')
    write_thermal_dataset(Path('data'), foreground=9000)
    assert (
        run_cli('train', SMALL_CONFIG, '--data', 'data', '--work-dir', 'run', '--resume', 'start.pth', *TRAIN_FLAGS)
        == 0
    )
    assert Config.fromfile('run/small.py').intensity_range == EXPECTED_RANGE
    assert Detector('run').intensity_range == EXPECTED_RANGE
    assert get_report_contrast('run/report.html') == pytest.approx(255 - 26, abs=5)
