"""What a dataset declares is what is read, and a search never ends on another split's files."""

import base64
import json
import os
from pathlib import Path

import pytest
from mmengine.config import Config
from PIL import Image

from ga_plugin.config.data import set_training_data
from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.errors import InputError
from tests.exports import write_file

BOXES = {'nut': [8, 6, 32, 24], 'bolt': [36, 24, 56, 36]}  # x1, y1, x2, y2 in a 64x48 image
YOLO_BOXES = {'nut': '0.3125 0.3125 0.375 0.375', 'bolt': '0.71875 0.625 0.3125 0.25'}
NAMES = 'names: [nut, bolt]\n'


def write_image(path):
    """Each image's pixels depend on its path, so that no two files are identical."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes('L', (64, 48), str(path).encode().ljust(64 * 48)).save(path)


def write_yolo(*image_paths, classes=('nut', 'bolt')):
    for image_path in image_paths:
        write_image(image_path)
        rows = [f'{classes.index(name)} {box}' for name, box in YOLO_BOXES.items()]
        write_file(Path(image_path.replace('images/', 'labels/')).with_suffix('.txt'), '\n'.join(rows))


def format_voc(classes=tuple(BOXES), file_name=''):
    objects = ''.join(
        f'<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax>'
        f'<ymax>{y2}</ymax></bndbox></object>'
        for name, (x1, y1, x2, y2) in BOXES.items()
        if name in classes
    )
    return f'<annotation><filename>{file_name}</filename>{objects}</annotation>'


def write_voc(*image_paths):
    for image_path in image_paths:
        write_image(image_path)
        write_file(Path(image_path.replace('JPEGImages/', 'Annotations/')).with_suffix('.xml'), format_voc())


def write_labelme(path, classes=tuple(BOXES), **fields):
    shapes = [dict(label=name, shape_type='rectangle', points=[BOXES[name][:2], BOXES[name][2:]]) for name in classes]
    write_file(path, json.dumps(dict(shapes=shapes, **fields)))


def write_coco(path, *file_names):
    images = [dict(id=index, file_name=name) for index, name in enumerate(file_names)]
    annotations = [dict(image_id=image['id'], category_id=1, bbox=[8, 6, 24, 18]) for image in images]
    write_file(path, json.dumps(dict(images=images, annotations=annotations, categories=[dict(id=1, name='nut')])))


def load_boxes(options):
    """Return (image path, boxes by class) for each record of the dataset with these options."""
    classes = list(BOXES)
    dataset = CocoDataset(**options, metainfo=dict(classes=classes))
    records = []
    for info in map(dataset.get_data_info, range(len(dataset))):
        boxes = {classes[instance['bbox_label']]: instance['bbox'] for instance in info['instances']}
        assert len(boxes) == len(info['instances'])
        records.append((os.path.relpath(info['img_path']), boxes))
    return records


def load_split(name, data='.'):
    return load_boxes(DataSource(Path(data)).find(name, AnnotationReader()).to_dataset_options())


def list_images(name, data='.'):
    return [path for path, _ in load_split(name, data)]


def list_training_images(data='.'):
    """Return the images that training reads, for both the training and the validation split."""
    splits = DataSource(Path(data)).get_training_splits(AnnotationReader())
    return sorted(path for split in splits for path, _ in load_boxes(split.to_dataset_options()))


def get_image_count_log(data='.'):
    messages = []
    config = Config(dict(train_dataloader=dict(dataset={})))
    set_training_data(config, [DataSource(Path(data))], AnnotationReader(messages.append))
    return '\n'.join(messages)


def test_yaml_sources_outside_the_dataset_are_followed():
    write_yolo('site_a/images/a.png', 'site_b/images/b.png', 'site_c/images/c.png')
    write_file('site_a/data.yaml', NAMES + 'train: [images, ../site_b/images]\ntest: ../site_c/images')
    assert list_images('train', 'site_a') == ['site_a/images/a.png', 'site_b/images/b.png']
    assert list_images('test', 'site_a') == ['site_c/images/c.png']


@pytest.mark.parametrize('root', ['../real', '{cwd}/real', 'real'])
def test_yaml_path_takes_precedence_over_the_yaml_directory(root):
    write_yolo('project/images/train/old.png', 'real/images/train/a.png', 'real/images/val/b.png')
    write_file('real/val.txt', '/other/machine/images/val/b.png')
    write_file('project/data.yaml', NAMES + f'path: {root.format(cwd=Path.cwd())}\ntrain: images/train\nval: val.txt')
    assert list_images('train', 'project') == ['real/images/train/a.png']
    assert list_images('val', 'project') == ['real/images/val/b.png']


@pytest.mark.parametrize(
    ('split', 'sources'),
    [
        ('test', 'train: images\ntest: ../site_b/images'),
        ('train', 'train: [images, ../site_b/images]'),
        ('val', 'train: /old/day1/images\nval: /old/day2/images'),
        ('val', 'train: images\nval: val.txt'),
    ],
)
def test_missing_yaml_source_does_not_resolve_to_another_source(split, sources):
    write_yolo('data/images/a.png')
    write_file('data/val.txt', '/old/day2/a.png')
    write_file('data/data.yaml', NAMES + sources)
    with pytest.raises(InputError, match=r'does not exist.*only match'):
        load_split(split, 'data')


def test_val_that_is_another_path_to_the_training_directory_is_no_split():
    write_yolo('images/a.png')
    write_file('data.yaml', NAMES + 'train: images\nval: ./images/')
    assert DataSource(Path()).find('val', AnnotationReader()) is None


def test_cvat_yolo_subset_names_are_recognized():
    write_yolo('images/Train/a.png', 'images/Validation/a.png')
    write_file('Train.txt', 'data/images/Train/a.png')
    write_file('Validation.txt', 'data/images/Validation/a.png')
    write_file('data.yaml', NAMES + 'Train: Train.txt\nValidation: Validation.txt\npath: .')
    assert load_split('val') == [('images/Validation/a.png', BOXES)]


@pytest.mark.parametrize('data', ['darknet', 'darknet/cfg/obj.data'])
def test_darknet_data_file_declares_lists_and_names(data):
    write_yolo('darknet/data/obj/a.png', 'darknet/data/obj/b.png', 'darknet/data/obj/unlisted.png')
    write_file('darknet/data/coco.names', 'person\nbicycle')
    write_file('darknet/data/obj.names', 'nut\nbolt')
    write_file('darknet/data/first.txt', 'data/obj/a.png')
    write_file('darknet/data/test.txt', 'data/obj/b.png')
    write_file(
        'darknet/cfg/obj.data', 'classes = 2\ntrain = data/first.txt\nvalid = data/test.txt\nnames = data/obj.names'
    )
    assert load_split('train', data) == [('darknet/data/obj/a.png', BOXES)]
    assert load_split('val', data) == [('darknet/data/obj/b.png', BOXES)]


def test_lists_without_a_data_file_are_followed_at_any_depth():
    write_yolo('images/a.png', 'images/b.png', 'images/train_1.png')
    write_file('classes.txt', 'nut\nbolt')
    write_file('lists/2007_train.txt', '/old/images/a.png\n/old/images/train_1.png')
    write_file('lists/2007_test.txt', '/old/images/b.png')
    assert list_images('train') == ['images/a.png', 'images/train_1.png']
    assert list_images('test') == ['images/b.png']


def test_each_label_directory_uses_its_own_class_list():
    for split, classes in dict(train=('nut', 'bolt'), val=('bolt', 'nut')).items():
        write_yolo(f'images/{split}/a.png', classes=classes)
        write_file(f'labels/{split}/classes.txt', '\n'.join(classes))
    assert load_split('train') == [('images/train/a.png', BOXES)]
    assert load_split('val') == [('images/val/a.png', BOXES)]

    write_yolo('images/test/a.png')
    with pytest.raises(InputError, match='has no class list'):
        load_split('test')
    write_file('data.yaml', NAMES + 'train: images/train\nval: images/val')
    with pytest.raises(InputError, match=r"val/classes\.txt' gives class 0 the name 'bolt'"):
        load_split('val')


def test_second_dataset_with_another_class_order_is_rejected():
    write_yolo('first/images/a.png')
    write_yolo('second/images/b.png', classes=('bolt', 'nut'))
    write_file('first/data.yaml', NAMES + 'train: [images, ../second/images]')
    write_file('second/data.yaml', 'names: [bolt, nut]\ntrain: images')
    with pytest.raises(InputError, match=r"second/data\.yaml' gives class 0 the name 'bolt'"):
        load_split('train', 'first')


@pytest.mark.parametrize('keypoints', ['0.2 0.2 2 0.4 0.4 2', '0.2 0.2 1'])
def test_keypoint_rows_need_kpt_shape(keypoints):
    write_image('images/a.png')
    write_file('labels/a.txt', f'0 {YOLO_BOXES["nut"]} {keypoints}')
    write_file('data.yaml', NAMES + 'train: images')
    with pytest.raises(InputError, match=r'keypoints.*kpt_shape'):
        load_split('train')


@pytest.mark.parametrize('directory', ['trainval', 'train_val', 'labeled'])
def test_test_directory_is_never_trained_on(directory):
    training_images = [f'{directory}/{index}.png' for index in range(5)]
    write_voc(*training_images, 'test/0.png')
    assert list_training_images() == training_images
    assert list_images('test') == ['test/0.png']


def test_image_directories_give_the_splits_of_a_flat_label_directory():
    for split in ('train', 'val'):
        write_image(f'images/{split}/{split}_1.png')
        write_file(f'annotations/{split}_1.xml', format_voc())
    assert load_split('val') == [('images/val/val_1.png', BOXES)]


def test_dataset_with_only_a_test_split_is_rejected_for_training():
    write_voc('test/a.png', 'test/b.png')
    with pytest.raises(InputError, match='test split'):
        list_training_images()


@pytest.mark.parametrize('list_name', ['{}.txt', '{}_list.txt'])
def test_paddle_lists_pair_images_with_label_files(list_name):
    for split, stem in dict(train='c', valid='b', test='a').items():
        write_image(f'images/{stem} 1.png')
        write_file(f'annotations/label_{stem}.xml', format_voc())
        write_file(list_name.format(split), f'./images/{stem} 1.png ./annotations/label_{stem}.xml\n')
    for split, stem in dict(train='c', val='b', test='a').items():
        assert load_split(split) == [(f'images/{stem} 1.png', BOXES)]


def test_training_on_trainval_excludes_the_val_list():
    write_voc('JPEGImages/a.png', 'JPEGImages/b.png')
    write_file('ImageSets/Main/trainval.txt', 'a\nb')
    write_file('ImageSets/Main/val.txt', 'b')
    assert list_training_images() == ['JPEGImages/a.png', 'JPEGImages/b.png']
    assert list_images('trainval') == ['JPEGImages/a.png', 'JPEGImages/b.png']


def test_cvat_default_image_set_is_a_dataset_without_splits():
    write_voc('JPEGImages/a.1.png', 'JPEGImages/unlisted.png')
    write_image('JPEGImages/background.png')
    write_file('ImageSets/Main/default.txt', 'a.1\nbackground')
    write_file('ImageSets/Main/nut_default.txt', 'a.1  1\nbackground -1')
    assert load_split(None) == [('JPEGImages/a.1.png', BOXES), ('JPEGImages/background.png', {})]


def test_voc_dataset_with_a_class_list_is_not_detected_as_yolo():
    write_voc('train/a.png', 'val/b.png')
    write_file('classes.txt', 'nut\nbolt')
    assert list_training_images() == ['train/a.png', 'val/b.png']


@pytest.mark.parametrize('label_format', ['voc', 'labelme'])
def test_label_files_of_one_image_are_merged(label_format):
    write_image('images/a.png')
    for directory, classes in dict(nut=['nut'], bolt=['bolt'], backup=['nut']).items():
        if label_format == 'voc':
            write_file(f'labels/{directory}/a.xml', format_voc(classes))
        else:
            write_labelme(f'labels/{directory}/a.json', classes, imagePath='../../images/a.png')
    assert load_split(None) == [('images/a.png', BOXES)]


@pytest.mark.parametrize(('first', 'second', 'split'), [('day1', 'day2', None), ('train', 'val', 'val')])
def test_label_file_without_an_image_does_not_take_another_directorys(first, second, split):
    write_voc(f'{first}/JPEGImages/a.png', f'{second}/JPEGImages/a.png', f'{second}/JPEGImages/b.png')
    Path(second, 'JPEGImages/a.png').unlink()
    with pytest.raises(InputError, match=rf'{second}/Annotations/a\.xml'):
        load_split(split)


def test_voc_filename_selects_between_images_with_one_stem():
    for suffix in ('jpg', 'png'):
        write_image(f'a.{suffix}')
    write_file('a.xml', format_voc(file_name='a.png'))
    assert list_images(None) == ['a.png']


def test_voc_encoding_is_the_declared_one():
    write_image('a.png')
    text = format_voc(['nut']).replace('nut', '螺母')
    Path('a.xml').write_text(f'<?xml version="1.0" encoding="gb2312"?>{text}', 'gb2312')
    reader = AnnotationReader()
    assert reader.read(DataSource(Path()).find(None, reader)).used_class_names == {'螺母'}
    Path('a.xml').write_text(text, 'gb2312')
    with pytest.raises(InputError, match=r'a\.xml is not UTF-8'):
        load_split(None)


def test_labelme_image_path_takes_precedence_over_the_label_files_name():
    write_image('images/a.png')
    write_image('images/b.png')
    write_labelme('labels/a.json', imagePath='..\\images\\b.png')
    assert list_images(None) == ['images/b.png']


@pytest.mark.parametrize(('first', 'second', 'split'), [('day1', 'day2', None), ('train', 'val', 'val')])
def test_labelme_embedded_image_is_read_if_its_file_is_missing(first, second, split):
    write_image(f'{first}/a.png')
    write_labelme(f'{first}/a.json', imagePath='a.png')
    write_image(f'{second}/a.png')
    content = Path(second, 'a.png').read_bytes()
    Path(second, 'a.png').unlink()
    write_labelme(f'{second}/a.json', imagePath='a.png', imageData=base64.b64encode(content).decode())
    path, boxes = load_split(split)[-1]
    assert Path(path).read_bytes() == content
    assert boxes == BOXES


@pytest.mark.parametrize(
    ('image', 'train_name', 'val_name'),
    [
        ('images/day1/a.png', 'day1/a.png', 'day2/a.png'),
        ('images/day1/a.png', 'images/day1/a.png', 'a.png'),
        ('train/images/a.png', 'a.png', 'images/a.png'),
        ('images/train/a.png', 'a.png', 'a.png'),
    ],
)
def test_missing_coco_image_does_not_resolve_to_a_training_image(image, train_name, val_name):
    write_image(image)
    write_coco('train.json', train_name)
    write_coco('val.json', val_name)
    assert list_images('train') == [image]
    with pytest.raises(InputError, match=r'only match.*train\.json'):
        load_split('val')


def test_missing_coco_image_does_not_resolve_to_another_records_image():
    write_image('images/day1/a.png')
    write_coco('train.json', 'day1/a.png', 'day2/a.png')
    with pytest.raises(InputError, match=r"no file 'day2/a\.png'"):
        load_split('train')


def test_coco_splits_may_use_one_directory_that_is_named_for_training():
    for stem in 'ab':
        write_image(f'train/{stem}.png')
    write_coco('train.json', 'a.png')
    write_coco('val.json', 'b.png')
    assert list_training_images() == ['train/a.png', 'train/b.png']


def test_log_counts_every_image():
    write_voc(*(f'JPEGImages/{stem}.png' for stem in 'abcdef'))
    for split, stems in dict(train='a\nb\nc', val='d', test='e\nc').items():
        write_file(f'ImageSets/Main/{split}.txt', stems)
    write_image('JPEGImages/unlabeled_1.png')
    write_image('JPEGImages/unlabeled_2.png')
    log = get_image_count_log()
    assert 'Images: 3 in train, 1 in val, 2 in test, 3 in no split.' in log
    assert f"1 have a label file, but are in no list or directory of a split, such as '{Path.cwd()}/JPEGImages/f" in log
    assert '2 have no annotation record or label file' in log
    assert '1 are declared in train and in test' in log


def test_missing_test_split_is_logged_and_does_not_stop_training():
    write_yolo('train/images/a.png', 'valid/images/b.png', 'extra/images/c.png')
    write_file('data.yaml', NAMES + 'train: ../train/images\nval: ../valid/images\ntest: ../test/images')
    log = get_image_count_log()
    assert "declares test: '../test/images', which does not exist" in log
    assert 'Images: 1 in train, 1 in val, 1 in no split.' in log


def test_saved_dataset_options_keep_their_meaning():
    """Without `subset`, they read every label file. With a class list as `ann_file`, they read the lists beside it."""
    write_voc('voc/trainval/a.png', 'voc/test/b.png')
    records = load_boxes(dict(ann_file='voc', data_prefix=dict(img='voc'), format='voc'))
    assert records == [('voc/test/b.png', BOXES), ('voc/trainval/a.png', BOXES)]

    write_yolo('yolo/obj/a.png', 'yolo/obj/b.png')
    write_file('yolo/obj.names', 'nut\nbolt')
    write_file('yolo/train.txt', 'data/obj/a.png')
    write_file('yolo/test.txt', 'data/obj/b.png')
    write_file('yolo/obj.data', 'classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names')
    options = dict(ann_file='yolo/obj.names', data_prefix=dict(img='yolo'), format='yolo', subset='train')
    assert load_boxes(options) == [('yolo/obj/a.png', BOXES)]
