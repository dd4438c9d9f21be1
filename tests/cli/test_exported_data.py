"""End-to-end tests of the commands on the exports of annotation tools."""

import copy
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import ExifTags, Image

from ga_plugin.datasets import records
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from tests import exports
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli

SPLITS = ('train', 'val')


@pytest.fixture
def export(shapes):
    """A clean copy in `data`. Its first training image has no boxes, and its second only crowd boxes."""
    shutil.copytree(shapes, 'data')
    files = {split: json.loads(Path(f'data/{split}.json').read_text()) for split in SPLITS}
    files['train']['annotations'] = [
        {**record, 'iscrowd': int(record['image_id'] == 2)}
        for record in files['train']['annotations']
        if record['image_id'] != 1
    ]
    for content in files.values():
        content['annotations'][-1].update(bbox=[0, 150, 30, 42], area=30 * 42)
    return files


def save_splits(files, encoding='utf-8', newline='\n'):
    for split, content in files.items():
        text = json.dumps(content, indent=1, ensure_ascii=False)
        Path(f'data/{split}.json').write_text(text, encoding=encoding, newline=newline)


def rename_classes(content, ids, names=('rectangle', 'ellipse', 'triangle')):
    content['categories'] = [dict(id=new_id, name=name) for new_id, name in zip(ids, names, strict=True)]
    for record in content['annotations']:
        record['category_id'] = ids[record['category_id'] - 1]


def rename_images(content, new_id):
    for image in content['images']:
        image['id'] = new_id(image['id'])
    for record in content['annotations']:
        record['image_id'] = new_id(record['image_id'])


def use_irregular_ids(files):
    rename_classes(files['train'], [0, 4, 30])
    rename_classes(files['val'], [9, 0, 2])
    files['train']['categories'] += [dict(id=50, name='_background_'), dict(id=3, name='ellipse')]
    rename_images(files['train'], lambda old_id: f'frame {old_id}')
    rename_images(files['val'], lambda old_id: 2**40 - old_id)
    for index, record in enumerate(files['val']['annotations']):
        record['id'] = index // 2
    for record in files['train']['annotations']:
        del record['id']
    save_splits(files)


def use_sparse_string_fields(files):
    for content in files.values():
        for image in content['images']:
            del image['height' if image['id'] % 2 else 'width']
        content['images'][0] = {key: content['images'][0][key] for key in ('id', 'file_name')}
        if content is files['train']:  # in evaluation, such boxes are not clipped
            content['annotations'][-1]['bbox'] = [-20, 150, 50, 90]  # partly outside
            content['annotations'].append({**content['annotations'][0], 'bbox': [5, 5, 0, 9]})
        for record in content['annotations']:
            del record['area']
            record.update({key: str(record[key]) for key in ('image_id', 'category_id', 'iscrowd')})
            record['bbox'] = [str(value) for value in record['bbox']]
            if record['iscrowd'] == '0':
                del record['iscrowd']
    save_splits(files)


def use_windows_paths_and_exif_rotation(files):
    Path('data/images/day 1').mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for content in files.values():
        rename_classes(content, [1, 2, 3], ['rectangle é', '楕円', '=1+1'])
        for image in content['images']:
            old = Path('data/images', image['file_name'])
            name = f'Shot {image["file_name"][:-4]}'
            Image.open(old).transpose(Image.Transpose.ROTATE_90).save(f'data/images/day 1/{name}.PNG', exif=exif)
            old.unlink()
            forms = [f'day 1\\{name}.PNG', f'C:\\export\\images\\Day 1\\{name}.png']
            image['file_name'] = forms[image['id'] % 2]
    save_splits(files, 'utf-8-sig', '\r\n')


def list_class_names(metrics):
    return [key.split('/')[1] for key in metrics if key.startswith('class/') and key.endswith('/boxes')]


def run_training(work_dir):
    assert run_cli('train', SMALL_CONFIG, '--data', 'data', '--work-dir', work_dir, '--max-iters', 2) == 0
    return torch.load(get_last_checkpoint(work_dir), weights_only=True)['state_dict'], read_metrics(work_dir)


@pytest.mark.parametrize('modify', [use_irregular_ids, use_sparse_string_fields, use_windows_paths_and_exif_rotation])
def test_an_export_trains_exactly_as_the_clean_file_and_is_left_unchanged(export, modify):
    save_splits(export)
    clean_weights, clean_metrics = run_training('clean')
    modify(export)
    original_files = {path: path.read_bytes() for path in Path('data').rglob('*.*')}
    weights, metrics = run_training('changed')
    torch.testing.assert_close(weights, clean_weights, rtol=0, atol=0)
    classes = dict(zip(list_class_names(metrics), list_class_names(clean_metrics), strict=True))
    renamed = {
        '/'.join(classes.get(segment, segment) for segment in key.split('/')): value for key, value in metrics.items()
    }
    assert renamed == clean_metrics
    assert metrics['proposal/AR@1000'] > 0
    assert {path: path.read_bytes() for path in Path('data').rglob('*.*')} == original_files


def test_results_keep_the_ids_of_the_export_and_score_as_the_clean_file(export, trained_dir):
    def evaluate(name):
        flags = ['--data', 'data', '--work-dir', name, '--out', f'{name}.json']
        assert run_cli('test', SMALL_CONFIG, get_last_checkpoint(trained_dir), *flags) == 0
        return read_metrics(name), json.loads(Path(f'{name}.json').read_text())

    save_splits(export)
    clean_metrics, clean = evaluate('clean')
    use_irregular_ids(export)
    metrics, results = evaluate('odd')
    assert metrics == clean_metrics
    assert metrics['coco/bbox_mAP'] > 0
    expected = [(2**40 - record['image_id'], [9, 0, 2][record['category_id'] - 1]) for record in clean]
    assert [(record['image_id'], record['category_id']) for record in results] == expected


def test_one_class_under_a_parent_of_its_name_needs_no_category_id(export):
    for content in export.values():
        content['categories'] = [dict(id=0, name='shape'), dict(id=1, name='shape')]
        for record in content['annotations']:
            del record['category_id']
    save_splits(export)
    weights, _ = run_training('run')
    assert len(weights['roi_head.bbox_head.fc_cls.bias']) == 2  # the class and the background


def test_boxes_with_no_area_are_counted(export):
    export['train']['annotations'] += [{**export['train']['annotations'][0], 'bbox': [5, 5, 0, 9]}] * 2
    save_splits(export)
    run_training('run')
    assert 'skipped 2 boxes with no area' in next(Path('run').glob('*/*.log')).read_text()


def build_box_transform(modify):
    def transform_boxes(content):
        for record in content['annotations']:
            record['bbox'] = modify(*record['bbox'])

    return transform_boxes


def truncate_file(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-300])


def declare_unrotated_size(content):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    Image.new('RGB', (192, 100)).save('data/images/rotated.jpg', exif=exif)
    content['images'][1].update(file_name='rotated.jpg', height=100)


def use_oversized_image(content):
    Path('data/images/huge.pgm').write_bytes(b'P5 30000 30000 255 ')
    content['images'][1]['file_name'] = 'huge.pgm'


@pytest.mark.parametrize(
    ('corrupt', 'message'),
    [
        (lambda _: shutil.rmtree('data/images'), "no file '0-0003.png' in"),
        (lambda _: truncate_file('data/images/1-0002.png'), 'val.json: images[1] (id 2): '),
        (lambda _: Path('data/images/1-0002.png').write_text('<html>'), "1-0002.png' is not an image"),
        (
            lambda content: content['images'][1].update(width=96),
            'val.json: images[1] (id 2): its size is declared as 96x192',
        ),
        (declare_unrotated_size, 'EXIF rotation'),
        (use_oversized_image, 'exceeds the limit of 500,000,000 pixels'),
        (build_box_transform(lambda *box: [value / 192 for value in box]), 'val.json: the boxes look like fractions'),
        (
            build_box_transform(lambda x, y, w, h: [x, y, x + w, y + h]),
            'val.json: the boxes look like [x1, y1, x2, y2]',
        ),
        (build_box_transform(lambda x, y, w, h: [x + 500, y, w, h]), 'val.json: no box has any area'),
        (
            lambda content: content['annotations'][2].update(bbox=[1, 2, float('nan'), 4]),
            'val.json: annotations[2]: the box',
        ),
        (
            lambda content: content['annotations'][2].update(image_id=77),
            'val.json: annotations[2]: no image has the id 77',
        ),
        (lambda content: content['categories'][0].update(name='star'), "val.json has boxes of 'star', a class that"),
    ],
)
def test_a_data_error_is_reported_before_training(export, run_expecting_error, corrupt, message):
    corrupt(export['val'])
    save_splits(export)
    assert message in run_expecting_error('train', SMALL_CONFIG, '--data', 'data', '--work-dir', 'run')
    assert not list(Path().rglob('*.pth'))


def test_a_truncated_file_is_reported(export, run_expecting_error):
    truncate_file('data/train.json')
    assert 'train.json is not valid JSON, and may be truncated' in run_expecting_error(
        'train', SMALL_CONFIG, '--data', 'data'
    )


def test_too_many_boxes_in_an_image_are_rejected(export, run_expecting_error):
    export['train']['annotations'] = [copy.copy(export['train']['annotations'][0])] * (records.MAX_BOXES + 1)
    Path('data/train.json').write_text(json.dumps(export['train']))
    assert 'exceeds the limit of 100,000 boxes' in run_expecting_error('train', SMALL_CONFIG, '--data', 'data')


def test_labels_that_predict_saved_inside_a_dataset_are_not_its_ground_truth(trained_dir, shapes):
    exports.export_voc(exports.read_coco_split(shapes, 'val'), 'data/Annotations', 'data/JPEGImages')
    for label_format in ('coco', 'voc', 'yolo'):
        flags = ['--out-dir', 'data/out', '--save-as', label_format]
        assert run_cli('predict', trained_dir, 'data/JPEGImages/0.png', *flags) == 0

    def list_annotated_images(data):
        reader = AnnotationReader()
        source = DataSource(Path(data))
        assert source.find('val', reader) is None
        split = source.find('train', reader) or source.find(None, reader)
        return [Path(image.file_name).name for image in reader.read(split).images]

    assert list_annotated_images('data') == ['0.png', '1.png', '2.png']
    for label_format in ('coco', 'voc', 'yolo'):
        assert list_annotated_images(f'data/out/{label_format}') == ['0.png']


@pytest.mark.parametrize(
    ('layout', 'output_directory'),
    [
        (exports.export_fiftyone, 'converted'),
        (exports.export_labelme, 'converted'),
        (exports.export_darknet, 'out'),
        (exports.export_vocdevkit, '.'),
    ],
)
def test_a_converted_copy_inside_a_dataset_is_not_its_ground_truth(shapes, layout, output_directory):
    def read_splits(data):
        reader = AnnotationReader()
        source = DataSource(Path(data))
        splits = source.get_training_splits(reader)
        return [(split, len(reader.read(split).images)) for split in splits], source.find('test', reader)

    for split in SPLITS:
        layout(exports.read_coco_split(shapes, split), split)
    expected = read_splits('.')
    assert run_cli('check-data', '--data', '.', '--save-as', 'coco', '--out-dir', output_directory) == 0
    assert read_splits('.') == expected
    if output_directory != '.':
        converted_splits, _ = read_splits(output_directory)
        assert [(split.annotations.name, count) for split, count in converted_splits] == [
            ('train.json', 8),
            ('val.json', 3),
        ]


def test_converted_files_can_be_combined_with_another_validation_file(shapes):
    assert run_cli('check-data', '--data', shapes, '--save-as', 'coco', '--out-dir', 'out') == 0
    shutil.copy(shapes / 'val.json', 'out/val.json')
    splits = DataSource(Path('out')).get_training_splits(AnnotationReader())
    assert [split.annotations for split in splits] == [Path('out/train.json'), Path('out/val.json')]
