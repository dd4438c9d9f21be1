"""An output replaces only a previous output of its type."""

import json
import shutil
from pathlib import Path

import pytest

from ga_plugin import Detector
from tests.cli.commands import run_cli


@pytest.fixture
def data(shapes):
    return Path(shutil.copytree(shapes, 'data'))


def test_no_command_overwrites_an_input_image_or_a_user_file(trained_dir, data, run_expecting_error):
    image_path = 'data/images/1-0001.png'
    for name in ('notes.json', 'notes.npz', 'notes.npy', 'notes.onnx', 'classes.csv', 'predictions.json'):
        (data / name).write_text('[{"user": 1}]')
    Path('link').symlink_to(Path('data/images').absolute())
    original_files = {path: path.read_bytes() for path in data.rglob('*.*')}
    for command in [
        ['test', trained_dir, '--data', data, '--show-dir', 'data/images'],
        ['test', trained_dir, '--data', data, '--show-dir', 'link'],
        ['test', trained_dir, '--show-dir', 'data/images'],  # they are not this command's inputs
        ['test', trained_dir, '--out', 'data/notes.json'],
        ['test', trained_dir, '--save-proposals', 'data/notes.npz'],
        ['predict', trained_dir, image_path, '--out-dir', data],
        ['draw-anchors', 'guided', trained_dir, image_path, '--out', image_path],
        ['draw-anchors', 'siamrpn', '--out', image_path],
        ['draw-anchors', 'siamrpn', '--out', 'a.png', '--save', 'data/notes.npy'],
        ['draw-anchors', 'sliding', 'compact/rpn_r18_fpn.py', '--out', image_path],
        ['export', trained_dir, '--out', 'data/notes.onnx'],
        ['check-data', 'compact/rpn_r18_fpn.py', '--data', data, '--out-dir', data],
        ['benchmark', '--out', 'data/notes.json'],
    ]:
        assert 'would overwrite' in run_expecting_error(*command), command
    assert {path: path.read_bytes() for path in data.rglob('*.*')} == original_files


def test_a_command_can_be_repeated(trained_dir, data):
    for _ in range(2):
        assert (
            run_cli('test', trained_dir, '--show-dir', 'drawn', '--out', 'detections.json', '--save-proposals', 'a.npz')
            == 0
        )
        assert run_cli('predict', trained_dir, 'data/images/1-0001.png', '--out-dir', 'out') == 0
        assert run_cli('draw-anchors', 'siamrpn', '--out', 'a.jpg', '--save', 'a.npy') == 0


def test_images_with_one_name_in_several_directories_get_separate_output_images(trained_dir, data):
    content = json.loads((data / 'val.json').read_text())
    for image in content['images']:
        new_path = Path(f'day{image["id"]}/photo.png')
        (data / 'images' / new_path.parent).mkdir()
        (data / 'images' / image['file_name']).rename(data / 'images' / new_path)
        image['file_name'] = str(new_path)
    (data / 'val.json').write_text(json.dumps(content))
    assert run_cli('test', trained_dir, '--data', data, '--show-dir', 'drawn') == 0
    assert run_cli('predict', trained_dir, *data.glob('images/day*'), '--out-dir', 'out') == 0
    assert len(list(Path('drawn').rglob('*.png'))) == len(list(Path('out/drawn').rglob('*.png'))) == 3


def test_an_interrupted_predict_keeps_its_results_and_the_previous_ones(trained_dir, data, monkeypatch):
    command = ['predict', trained_dir, 'data/images', '--out-dir', 'out', '--batch-size', 1]
    assert run_cli(*command) == 0
    previous_text = Path('out/predictions.json').read_text()
    load = Detector.load

    def interrupt_at_last_image(self, image):
        if image.name == '1-0003.png':
            raise KeyboardInterrupt
        return load(self, image)

    monkeypatch.setattr(Detector, 'load', interrupt_at_last_image)
    assert run_cli(*command) == 130
    assert Path('out/predictions.json').read_text() == previous_text
    (journal,) = Path('out').glob('*.jsonl')
    assert [json.loads(line) for line in journal.read_text().splitlines()] == json.loads(previous_text)[:8]
