import json
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.errors import InputError

EXPECTED = [([0, 5, 20, 15], 1, 0), ([30, 10, 40, 30], 0, 0)]


@pytest.fixture
def coco():
    Path('sub').mkdir()
    Image.new('RGB', (40, 30)).save('sub/a b.JPG')
    return dict(
        images=[dict(id=1, file_name='sub/a b.JPG', width=40, height=30)],
        categories=[dict(id=1, name='cat'), dict(id=2, name='élan')],
        annotations=[
            dict(id=1, image_id=1, category_id=2, bbox=[0, 5, 20, 10], area=200, iscrowd=0),
            dict(id=2, image_id=1, category_id=1, bbox=[30, 10, 10, 20], area=200, iscrowd=0),
        ],
    )


def load_dataset(coco, encoding='utf-8'):
    Path('a.json').write_text(json.dumps(coco, ensure_ascii=False), encoding=encoding)
    return CocoDataset(ann_file='a.json', data_prefix=dict(img='.'), metainfo=dict(classes=('cat', 'élan')))


def list_boxes(dataset):
    return [
        (instance['bbox'], instance['bbox_label'], instance['ignore_flag'])
        for instance in dataset.get_data_info(0)['instances']
    ]


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_a_clean_file(coco, encoding):
    assert list_boxes(load_dataset(coco, encoding)) == EXPECTED


def test_a_nonstandard_export_reads_as_the_clean_one_and_keeps_its_ids(coco):
    coco['images'] = [dict(id='x7', file_name='sub\\a b.JPG')]
    coco['categories'] = [dict(id=0, name='élan'), dict(id=9, name='cat'), dict(id=40, name='cat')]
    coco['annotations'] = [
        dict(image_id='x7', category_id='0', bbox=['-4', '5', '24', '10'], iscrowd='0'),
        dict(image_id='x7', category_id=9.0, bbox=[30, 10, 99, 99]),
        dict(image_id='x7', category_id=9, bbox=[3, 3, 0, 5]),
    ]
    dataset = load_dataset(coco)
    assert list_boxes(dataset) == EXPECTED
    assert (dataset.get_data_info(0)['img_id'], dataset.metainfo['category_ids']) == ('x7', [9, 0])


def test_a_file_name_matches_despite_case_and_whitespace(coco):
    coco['images'][0]['file_name'] = ' sub/a\xa0b.jpg '
    assert Path(load_dataset(coco).get_data_info(0)['img_path']) == Path('sub/a b.JPG').absolute()


def test_the_image_size_follows_the_exif_orientation(coco):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new('RGB', (30, 40)).save('sub/a b.JPG', exif=exif)
    assert list_boxes(load_dataset(coco)) == EXPECTED


@pytest.mark.parametrize(
    ('section', 'change', 'message'),
    [
        ('images', dict(file_name='missing.jpg'), r'images\[0\] \(id 1\): there is no file .*missing\.jpg'),
        ('images', dict(file_name=None), 'file_name must be a string'),
        ('images', dict(width=80), 'declared as 80x30, but .* is 40x30'),
        ('annotations', dict(image_id=5), r'annotations\[0\]: no image has the id 5'),
        ('annotations', dict(category_id=5), 'no category has the id 5'),
        ('annotations', dict(bbox=[0, 0, float('nan'), 1]), 'not finite'),
        ('annotations', dict(bbox=[1, 2, 3]), r'must be \[x, y, width, height\]'),
        ('annotations', dict(bbox=[0.1, 0.2, 0.3, 0.4]), 'in pixels'),
        ('annotations', dict(bbox=[30, 10, 40, 30]), r'look like \[x1, y1, x2, y2\]'),
        ('categories', dict(id=1), 'another category has the id 1'),
    ],
)
def test_an_error_is_reported_with_its_file(coco, section, change, message):
    for record in coco[section]:
        record.update(change)
    with pytest.raises(InputError, match=rf'a\.json.*{message}'):
        load_dataset(coco)
