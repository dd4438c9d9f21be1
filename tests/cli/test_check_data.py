import csv
import json
import shlex
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO
from rich.cells import cell_len

from ga_plugin.apis.check_data import _format_recall_table
from tests import exports
from tests.builders import MMDET_CONFIGS
from tests.cli.commands import run_cli


@pytest.fixture(autouse=True)
def _write_page_dataset():
    """At the compact resolution, the boxes are eight of 256x16, one of 64x64 centered on a cell, and one of 2x2."""
    Path('data/images').mkdir(parents=True)
    Image.new('RGB', (1024, 1024)).save('data/images/page.png')
    boxes = [(1, [256, 48 + 64 * line, 512, 32]) for line in range(8)] + [(2, [64, 64, 128, 128]), (3, [9, 9, 4, 4])]
    content = dict(
        images=[dict(id=1, file_name='page.png')],
        categories=[dict(id=1, name='=1+1'), dict(id=2, name='$x^$'), dict(id=3, name='dot')],
        annotations=[dict(image_id=1, category_id=label, bbox=box) for label, box in boxes],
    )
    for split in ('train', 'val'):
        Path(f'data/{split}.json').write_text(json.dumps(content))


def run_check_data(capsys, config, *flags):
    """Return the rows of classes.csv by class name, and the printed report."""
    capsys.readouterr()
    assert run_cli('check-data', config, '--data', 'data', '--out-dir', 'out', *flags) == 0
    _, *rows = csv.reader(Path('out/classes.csv').read_text().splitlines())
    return {name: [float(value) for value in values] for name, *values in rows}, capsys.readouterr().out


def test_recalls_match_hand_computed_values_and_class_names_stay_text(capsys):
    table, report = run_check_data(capsys, 'compact/faster-rcnn_r18_fpn.py')
    assert table == {
        'all boxes': [10, 0.1, 0.1, 0.9, 0.9],
        "'=1+1": [8, 0, 0, 1, 1],
        '$x^$': [1, 1, 1, 1, 1],
        'dot': [1, 0, 0, 0, 0],
    }
    assert ['=1+1', '8', '0.0%', '0.0%', '100.0%', '100.0%'] in [line.split() for line in report.splitlines()]
    assert '1 boxes (10.0%) have under half the area' in report
    assert Image.open('out/fit.png').width > 1000


def test_the_printed_table_neither_parses_markup_nor_wraps(monkeypatch):
    monkeypatch.setenv('COLUMNS', '20')
    monkeypatch.setenv('FORCE_COLOR', '1')
    long_name = '[b]a[/b] :smile: ' + 'x' * 200
    table = _format_recall_table(['class', 'boxes', 'recall'], [[long_name, 1000, 0.5], ['鲨鱼', 2, 1]])
    _, *lines = table.splitlines()
    assert lines[1] == f'{long_name}  1,000   50.0%'
    assert [cell_len(line) for line in lines] == [len(lines[1])] * 3


@pytest.mark.parametrize(
    'config', ['compact/rpn_r18_fpn.py', f'{MMDET_CONFIGS}/retinanet/retinanet_r50_fpn_1x_coco.py']
)
def test_the_printed_options_give_the_fitted_anchors(capsys, config):
    config_table, report = run_check_data(capsys, config)
    (options,) = [line for line in report.splitlines() if line.startswith('--cfg-options')]
    fitted_table, _ = run_check_data(capsys, config, *shlex.split(options))
    assert fitted_table['all boxes'][1:3] == config_table['all boxes'][3:] != config_table['all boxes'][1:3]


def test_a_guided_head_gets_no_anchor_overrides(capsys):
    _, report = run_check_data(capsys, 'compact/ga-faster-rcnn_r18_fpn.py')
    assert 'needs no fitted anchors' in report
    assert '--cfg-options' not in report
    assert 'shape_at_centers=True' in run_check_data(capsys, 'compact/ga-faster-rcnn_r18_fpn_paper.py')[1]


def save_as_coco(data, output_directory):
    """Return the boxes of each split by image path, as pycocotools reads them."""
    assert run_cli('check-data', '--data', data, '--save-as', 'coco', '--out-dir', output_directory) == 0
    splits = {}
    for name in ('train', 'val', 'test'):
        coco = COCO(f'{output_directory}/{name}.json')
        splits[name] = {
            image['file_name']: [(coco.cats[box['category_id']]['name'], *box['bbox']) for box in coco.imgToAnns[key]]
            for key, image in coco.imgs.items()
        }
    return splits


def test_save_as_coco_writes_each_split_as_it_was_read(shapes):
    images = exports.read_coco_split(shapes, 'train')
    expected = {}
    for name, subset in (('train', images[:5]), ('val', images[5:7]), ('test', images[7:])):
        exports.export_voc(subset, f'voc/{name}', f'voc/{name}')
        expected[name] = {str(Path(f'voc/{name}/{index}.png').absolute()): row[3] for index, row in enumerate(subset)}
    assert save_as_coco('voc', 'out') == expected
    assert save_as_coco('out', 'again') == expected


def test_save_as_coco_keeps_ids_masks_and_flags_and_replaces_only_its_own_files(run_expecting_error):
    content = json.loads(Path('data/train.json').read_text())
    content['annotations'][0] |= dict(iscrowd=1, segmentation=[[0, 0, 9, 0, 9, 9]], area=40)
    content['annotations'][1] |= dict(ignore=1, bbox=[-4, 0, 20, 20])
    Path('data/train.json').write_text(json.dumps(content))
    for _ in range(2):
        assert save_as_coco('data', 'out')['test'] == {}
    saved = json.loads(Path('out/train.json').read_text())
    assert saved['categories'] == content['categories']
    for record, expected in zip(saved['annotations'], content['annotations'], strict=True):
        assert record == record | expected
    assert 'would overwrite the input' in run_expecting_error(
        'check-data', '--data', 'data', '--save-as', 'coco', '--out-dir', 'data'
    )


@pytest.mark.parametrize(
    ('command', 'flag'),
    [
        ('train', '--load-from'),
        ('sweep config.py', '--train-ann'),
        ('test run', '--images'),
        ('draw-anchors sliding config.py', '--image'),
    ],
)
def test_an_input_flag_that_is_repeated_is_rejected(command, flag, run_expecting_error):
    assert f"{flag} is given twice, as 'a' and as 'b'" in run_expecting_error(*command.split(), flag, 'a', flag, 'b')
