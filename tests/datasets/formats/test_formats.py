"""Each export layout gives the records of a clean copy, or a message that names the cause."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from ga_plugin.datasets.checks.issues import find_dataset_issues
from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.run_images import RunImages
from ga_plugin.errors import InputError
from tests import exports
from tests.exports import NAMES, read_coco_split, write_file


def list_box_rows(info, classes):
    return [(classes[box['bbox_label']], *(round(value, 3) for value in box['bbox'])) for box in info['instances']]


def load_splits(data='.', messages=None, **options):
    """Each split's images, as their bytes and their (class, corners) rows."""
    reader = AnnotationReader(messages.append if messages is not None else None)
    splits = []
    for split in DataSource(Path(data), **options).get_training_splits(reader):
        classes = sorted(reader.read(split).category_ids)
        dataset = CocoDataset(**split.to_dataset_options(), metainfo=dict(classes=classes), reader=reader)
        infos = map(dataset.get_data_info, range(len(dataset)))
        splits.append({Path(info['img_path']).read_bytes(): list_box_rows(info, classes) for info in infos})
    return splits


@pytest.mark.parametrize('layout', exports.LAYOUTS)
def test_each_tools_layout_gives_the_records_of_the_clean_copy(shapes, layout):
    for split in ('train', 'val'):
        layout(read_coco_split(shapes, split), split)
    assert load_splits() == load_splits(shapes)
    for path in Path().rglob('*'):  # as saved on Windows
        if path.suffix in ('.txt', '.yaml', '.names', '.xml', '.json'):
            path.write_text(path.read_text() + '\n\n', 'utf-8-sig', newline='\r\n')
    assert load_splits() == load_splits(shapes)


def write_unsplit_dataset(images, format_name):
    if format_name == 'coco':
        exports.export_coco(images, 'annotations/instances_default.json', 'images/default')
    elif format_name == 'voc':
        exports.export_voc(images, 'Annotations', 'JPEGImages')
    else:
        exports.export_yolo(images, 'labels', 'images')
        write_file('classes.txt', '\n'.join(NAMES))


def test_data_with_no_split_is_split_identically_in_every_format(shapes, monkeypatch):
    images = read_coco_split(shapes, 'train') + read_coco_split(shapes, 'val')
    results = []
    messages = []
    root = Path.cwd()
    for format_name in ('voc', 'yolo', 'coco'):
        (root / format_name).mkdir()
        monkeypatch.chdir(root / format_name)
        write_unsplit_dataset(images, format_name)
        results.append(load_splits(messages=messages))
    (train, val), *other_results = results
    assert other_results == [[train, val]] * 2
    assert len(train) + len(val) == len(train | val) == 11
    assert 'has no validation split' in messages[0]
    assert load_splits('annotations/instances_default.json') == results[-1] != load_splits(split_seed=1)


def test_every_class_stays_in_training(shapes, seed):
    images = [
        (*image[:3], [(NAMES[min(number, 2)], 1, 1, 9, 9)])
        for number, image in enumerate(read_coco_split(shapes, 'train'))
    ]
    write_unsplit_dataset(images, 'coco')
    train, val = load_splits(split_seed=seed)
    assert {rows[0][0] for rows in train.values()} == set(NAMES)
    assert val


@pytest.fixture
def load_single_image():
    """Writes a COCO file with these records for both splits, and returns their boxes and the messages."""

    def load_boxes(*records, categories=(dict(id=1, name='tile'),), file_name='a.png'):
        Path('images').mkdir(exist_ok=True)
        Image.new('RGB', (96, 64)).save('images/a.png')
        boxes = [dict(image_id=1, **{'category_id': 1} if categories else {}) | record for record in records]
        for split in ('train', 'val'):
            write_file(
                f'{split}.json',
                json.dumps(dict(images=[dict(id=1, file_name=file_name)], categories=categories, annotations=boxes)),
            )
        messages = []
        return next(iter(load_splits(messages=messages)[0].values())), ' '.join(messages)

    return load_boxes


@pytest.mark.parametrize(
    ('record', 'corners', 'expected_message'),
    [
        (dict(bbox=[40, 30, -10, -20]), (30, 10, 40, 30), '1 boxes have a negative width or height'),
        (dict(bbox=[20, 25, 40, 10], attributes=dict(rotation=90)), (35, 10, 45, 50), '1 boxes are rotated'),
        (dict(segmentation=[[8, 9, 30, 9, 20, 40]]), (8, 9, 30, 40), '1 records have no box'),
        (dict(bbox=[], segmentation=[8, 9, 30, 9, 20, 40]), (8, 9, 30, 40), '1 records have no box'),
        (dict(segmentation=dict(size=[64, 96], counts=[130, 3, 6011])), (2, 2, 3, 5), '1 records have no box'),
        (dict(bbox=[1, 2, 30, 4], segmentation=[[], ['x'] * 6]), (1, 2, 31, 6), ''),
    ],
)
def test_an_unambiguous_error_is_corrected_and_counted(load_single_image, record, corners, expected_message):
    boxes, messages = load_single_image(record)
    assert boxes == [('tile', *corners)]
    assert expected_message in messages


def test_an_empty_shape_no_categories_and_a_tools_storage_path(load_single_image):
    empty = dict(bbox=[float('inf')] * 2 + [-float('inf')] * 2, segmentation=[])
    boxes, messages = load_single_image(dict(bbox=[1, 2, 30, 4]), empty, categories=(), file_name='/srv/tool/7/a.png')
    assert boxes == [('object', 1, 2, 31, 6)]
    assert '1 records are empty shapes' in messages
    with pytest.raises(InputError, match='several category ids'):
        load_single_image(*(dict(bbox=[1, 2, 30, 4], category_id=number) for number in (1, 2)), categories=())


@pytest.mark.usefixtures('mmdet_scope')
def test_an_empty_polygon_is_no_mask(load_single_image):
    load_single_image(dict(bbox=[1, 2, 30, 4], segmentation=[[]]))
    with pytest.raises(InputError, match="no 'segmentation'"):
        CocoDataset(
            'train.json',
            dict(classes=['tile']),
            data_prefix=dict(img='images'),
            pipeline=[dict(type='LoadAnnotations', with_mask=True)],
        )


def test_two_candidate_files_are_rejected(shapes):
    exports.export_coco(read_coco_split(shapes, 'train'), 'labels.json', 'day1')
    exports.export_coco(read_coco_split(shapes, 'val'), 'other.json', 'day2')
    with pytest.raises(InputError, match=r"Both 'labels\.json' and 'other\.json'"):
        load_splits()
    with pytest.raises(InputError, match=r"could be 'day1/\d\.png' or 'day2/\d\.png'"):
        load_splits('labels.json')
    assert sum(map(len, load_splits('labels.json', images=Path('day1')))) == 8


@pytest.mark.parametrize('length', [0, 40])
@pytest.mark.parametrize('truncated_split', ['train', 'val'])
def test_a_truncated_file_is_not_treated_as_a_missing_split(shapes, truncated_split, length):
    for split in ('train', 'val'):
        exports.export_fiftyone(read_coco_split(shapes, split), split)
    write_file(f'{truncated_split}/labels.json', Path(f'{truncated_split}/labels.json').read_text()[:length])
    with pytest.raises(InputError, match=f'{truncated_split}/labels.json is not valid JSON'):
        load_splits()


def test_the_file_of_another_task_is_not_read_in_the_search_for_a_split(shapes):
    exports.export_fiftyone(read_coco_split(shapes, 'train'), 'train')
    write_file('captions_val.json', '{')
    assert DataSource(Path()).find('val', AnnotationReader()) is None


def test_a_missing_image_is_not_resolved_in_another_split(shapes):
    for split in ('train', 'val'):
        exports.export_cvat_coco(read_coco_split(shapes, split), split)
    Path('images/Validation/1.png').unlink()
    with pytest.raises(InputError, match=r"no file '1\.png'"):
        load_splits()


@pytest.fixture
def _yolo(shapes):
    for split in ('train', 'val'):
        exports.export_roboflow_yolo(read_coco_split(shapes, split), split)


@pytest.mark.usefixtures('_yolo')
def test_yolo_backgrounds_linked_directories_and_names_that_yaml_would_convert():
    Path('train/labels/0.txt').unlink()
    write_file('train/labels/1.txt', '')
    shutil.move('valid', '.elsewhere')
    Path('valid').symlink_to('.elsewhere')
    write_file('data.yaml', 'train: train/images\nval: [valid/images]\nnames: [no, 007, 1.0]')
    train, val = load_splits('data.yaml')
    assert [bool(rows) for rows in train.values()] == [False, False] + [True] * 6
    assert {row[0] for rows in val.values() for row in rows} == {'no', '007', '1.0'}


@pytest.mark.usefixtures('_yolo')
@pytest.mark.parametrize(
    ('name', 'text', 'message'),
    [
        ('train/labels/2.txt', '\n3 0.5 0.5 0.1 0.1', r'2\.txt, line 2: the class 3 has no name'),
        ('train/labels/2.txt', '0 50 50 10 10', 'looks like pixels'),
        ('train/labels/2.txt', '0 0.5 0.5', 'neither a box nor a polygon'),
        ('train/labels/2.txt', '0 0,5 0,5 0,1 0,1', "line 1: .*'0,5'"),
        ('train/labels/2.txt', '0 nan 0.5 0.1 0.1', 'not finite'),
        ('data.yaml', 'train: gone\nnames: [a]', "'gone', which does not exist"),
        ('data.yaml', 'train: train\nnc: 2\nnames: [a]', 'nc: 2, but 1 names'),
        ('data.yaml', 'train: train\nnames: !!python/object/apply:os.mkdir [[created]]', "classes under 'names'"),
        ('data.yaml', 'train: [', 'not valid YAML'),
    ],
)
def test_an_error_in_yolo_files_is_reported(name, text, message):
    write_file(name, text)
    with pytest.raises(InputError, match=message):
        load_splits()


def test_a_difficult_voc_object_is_ignored_and_its_parts_are_not_objects(shapes):
    exports.export_roboflow_voc(read_coco_split(shapes, 'val'), 'train')
    box = '<bndbox><xmin>1</xmin><ymin>0</ymin><xmax>10.5</xmax><ymax>20</ymax></bndbox>'
    part_xml = f'<part><name>hand</name>{box.replace("20", "5")}</part>'
    write_file(
        'train/0.xml',
        f'<annotation><object><name>a</name>{part_xml}{box}<difficult>1</difficult></object></annotation>',
    )
    dataset = CocoDataset('.', dict(classes=['a', *NAMES]), data_prefix=dict(img='.'), format='voc', test_mode=True)
    assert dataset.get_data_info(0)['instances'] == [
        dict(bbox=[0, 0, 10.5, 20], bbox_label=0, ignore_flag=1, iscrowd=1)
    ]


ENTITIES = ''.join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('<annotation><object><name>a</name></object></annotation>', r'0\.xml, object 1 has no .bndbox'),
        ('<annotation><object>', 'not valid XML'),
        (f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e10;</annotation>', 'not valid XML'),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "1.xml">]><annotation>&e;</annotation>', 'not valid XML'),
    ],
    ids=['no box', 'truncated', 'expanding', 'external'],
)
def test_an_error_in_voc_files_is_reported(shapes, text, message):
    exports.export_roboflow_voc(read_coco_split(shapes, 'train'), 'train')
    write_file('train/0.xml', text)
    with pytest.raises(InputError, match=message):
        load_splits()


def test_leaks_duplicates_and_rare_classes_are_reported():
    for name, text in dict(a='1' + 'x' * 600, b='2' + 'x' * 600, copy='1' + 'x' * 600).items():
        write_file(name, text)
    boxes = [dict(bbox=[0, 0, 5, side], bbox_label=0, ignore_flag=0) for side in range(1, 11)]
    train = [dict(img_path='a', instances=boxes + boxes[:2])]
    val = [dict(img_path='b', instances=boxes)]
    assert find_dataset_issues(train, val, ['cat']) == [
        "2 training boxes are duplicates with the same class, such as one in 'a'."
    ]
    *_, rare = find_dataset_issues(train, val, ['cat', 'dog'])
    (leak,) = RunImages(['a'], ['b', 'copy']).find_leaks()
    assert leak.startswith('1 validation images are also training images')
    assert "such as 'copy' and 'a'" in leak
    assert rare == 'These classes have too few validation boxes (fewer than 10): dog (0).'
