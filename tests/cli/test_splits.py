"""The images that `test` and a resumed run select."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from ga_plugin.config.data import build_dataset
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import resolve_inference_config
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.shapes_dataset import write_shapes
from tests import exports
from tests.cli.commands import read_metrics, run_cli
from tests.generated_images import draw_fixed_view, draw_random_image, write_dataset

SAMPLES = Path(__file__).parent.parent / 'samples'
TRAIN = ('train', SAMPLES / 'tiny.py', '--work-dir', 'run')
NO_WORKERS = ('--cfg-options', 'test_dataloader.num_workers=0')


def list_tested_ids(*arguments):
    assert run_cli('test', *arguments, '--out', 'results.json', *NO_WORKERS) == 0
    return {record['image_id'] for record in json.loads(Path('results.json').read_text())}


def list_selected_ids(*model, data=None, split=None):
    """Like `list_tested_ids`, without running the model."""
    options = Options([DataSource(Path(data))] if data else [], split=split)
    dataset = build_dataset(resolve_inference_config(TrainedModel(*model), options, evaluates=True).config, 'test')
    return {dataset.get_data_info(index)['img_id'] for index in range(len(dataset))}


def read_split():
    return json.loads(Path('run/split.json').read_text())


def draw_images(seeds, pattern='{}.png'):
    return {pattern.format(index): draw_random_image(seed) for index, seed in enumerate(seeds)}


@pytest.mark.parametrize('layout', [exports.export_roboflow_yolo, exports.export_roboflow_voc])
def test_a_test_split_in_another_format_gives_the_same_ap(trained_dir, shapes, layout):
    for name, source in (('train', 'train'), ('val', 'train'), ('test', 'val')):
        layout(exports.read_coco_split(shapes, source), name)
    assert run_cli('test', trained_dir, '--data', '.', '--split', 'test', '--work-dir', 'tested') == 0
    assert read_metrics('tested') == pytest.approx(read_metrics(trained_dir), abs=1e-6)


@pytest.fixture
def val_names():
    """Train on 12 unsplit images in 'data', and return the validation images."""
    write_dataset('data', draw_images(range(12)))
    assert run_cli(*TRAIN, '--data', 'data', '--max-iters', 1) == 0
    split = read_split()
    assert sorted(split['train'] + split['val']) == sorted(draw_images(range(12)))
    return set(split['val'])


def test_training_images_are_identified_by_content(val_names, run_expecting_error):
    assert list_selected_ids('run') == val_names
    new_images = draw_images(range(100, 112))
    write_dataset('new', new_images)
    assert list_tested_ids('run', '--data', 'new') == set(new_images)

    train_seed = int(Path(read_split()['train'][0]).stem)
    write_dataset('mixed', new_images | {'renamed.jpg': draw_random_image(train_seed)})
    assert list_selected_ids('run', data='mixed') == set(new_images)
    write_dataset('recompressed', draw_images(range(12), 'x{}.jpg'))
    assert list_selected_ids('run', data='recompressed') == {f'x{Path(name).stem}.jpg' for name in val_names}

    copied_model = shutil.copy('run/model.safetensors', 'copy.safetensors')
    assert 'may hold the training images' in run_expecting_error('test', copied_model, '--data', 'data')
    assert list_selected_ids(copied_model, data='data', split='val') == val_names
    assert len(list_selected_ids(copied_model, data='data', split='all')) == 12


def test_new_images_of_a_fixed_camera_are_not_identified_as_training_images():
    write_dataset('data', {f'IMG_{index:04}.png': draw_fixed_view(index) for index in range(8)})
    write_dataset('new', {f'IMG_{index:04}.png': draw_fixed_view(50 + index) for index in range(8)})
    assert run_cli(*TRAIN, '--data', 'data', '--max-iters', 1) == 0
    assert len(list_selected_ids('run', data='new')) == 8


def test_a_resumed_run_keeps_its_split(val_names, run_expecting_error):
    split = read_split()
    resume = (*TRAIN, '--data', 'data', '--max-iters', 1, '--resume')
    assert 'trained with --split-seed 0, not 1' in run_expecting_error(*resume, '--split-seed', 1)
    assert 'trained on an automatic split' in run_expecting_error(*resume, '--val-ann', 'all.json')
    write_dataset('data', draw_images(range(30)))
    assert list_selected_ids('run/tiny.py', 'run/iter_1.pth') == val_names
    assert run_cli(*resume) == 0
    assert read_split() == split


@pytest.fixture
def format_1_run():
    """Restore the sample run and its data. Its split.json has names only, and holds out the images 11 and 12."""
    shutil.copytree(SAMPLES / 'split_v1', 'run')
    Path('run/last_checkpoint').write_text('iter_2.pth')
    write_shapes(Path('data/all.json'), Path('data/images'), num_images=12, seed=7)


@pytest.mark.usefixtures('format_1_run')
def test_a_split_of_format_1_gives_the_same_images(run_expecting_error, capsys):
    assert list_selected_ids('run', data='data') == {11, 12}
    copied_model = shutil.copy('run/model.safetensors', 'copy.safetensors')
    assert 'may hold the training images' in run_expecting_error('test', copied_model, '--data', 'data')
    assert list_selected_ids(copied_model, data='data', split='val') == {11, 12}

    split = read_split()
    write_shapes(Path('data/all.json'), Path('data/images'), num_images=20, seed=7)
    assert run_cli(*TRAIN, '--data', 'data', '--max-iters', 2, '--split-seed', 3, '--resume') == 0
    assert read_split() == split
    console = capsys.readouterr().out
    assert 'Images: 20 in the automatic split' in console
    assert 'has 10 training and 2 validation images' in console
    assert 'metainfo' not in console


@pytest.mark.usefixtures('format_1_run')
def test_a_run_of_format_1_identifies_images_by_content_while_its_data_exists():
    checkpoint = torch.load('run/iter_2.pth', weights_only=True)
    settings = checkpoint['meta']['cfg']
    original_directory = re.search(r"ann_file='(.+)/all.json'", settings)[1]
    checkpoint['meta']['cfg'] = settings.replace(original_directory, Path('data').absolute().as_posix())
    torch.save(checkpoint, 'run/iter_2.pth')
    assert list_selected_ids('run') == {11, 12}
    new_images = {f'7-{index:04}.png': draw_random_image(index) for index in range(1, 13)}
    write_dataset('new', new_images)
    assert list_selected_ids('run', data='new') == set(new_images)


@pytest.mark.parametrize('flags', [(), ('--tile-size', 32)])
def test_a_users_split_stays_and_its_near_duplicates_are_reported(flags):
    roboflow_copies = [{f'a_jpg.rf.{seed}.jpg': draw_random_image(seed)} for seed in (10, 11)]
    write_dataset('data', draw_images([0, 1]) | roboflow_copies[0], 'train.json')
    write_dataset('data', draw_images([1, 2], 'x{}.jpg') | roboflow_copies[1], 'val.json')
    assert run_cli(*TRAIN, '--data', 'data', '--max-iters', 1, *flags) == 0
    log = next(Path('run').glob('*/*.log')).read_text()
    assert '2 validation images are also training images' in log
    assert 'Validation has 3 images' in log


def test_evaluation_logs_the_image_count_per_split(trained_dir, capsys):
    def read_test_log(data):
        assert run_cli('test', trained_dir, '--data', data, '--work-dir', f'{data}_results', *NO_WORKERS) == 0
        return capsys.readouterr().out

    write_dataset('data', draw_images(range(3), 'a{}.png'), 'train.json')
    write_dataset('data', draw_images(range(3, 5), 'b{}.png'), 'val.json')
    Path('data/test.json').write_text('{')
    draw_random_image(5).save('data/unlabeled.png')
    log = read_test_log('data')
    assert 'Images: 3 in train, 2 in val, 1 in no split.' in log
    assert 'The test split is not counted' in log
    write_dataset('unsplit', draw_images(range(2)))
    assert 'Images: 2 in the unsplit dataset, 0 in no split.' in read_test_log('unsplit')
