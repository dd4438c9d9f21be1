"""One set of annotated images, written in the export layout of image annotation tool."""

import json
import shutil
from pathlib import Path

import yaml

NAMES = ['rectangle', 'ellipse', 'triangle']


def read_coco_split(source, split):
    """Return (path, width, height, rows) for image image of a COCO `split`. A row is (class, x, y, w, h)."""
    content = json.loads((source / f'{split}.json').read_text())
    names = {category['id']: category['name'] for category in content['categories']}
    rows = {image['id']: [] for image in content['images']}
    for box in content['annotations']:
        rows[box['image_id']].append((names[box['category_id']], *box['bbox']))
    return [
        (source / 'images' / image['file_name'], image['width'], image['height'], rows[image['id']])
        for image in content['images']
    ]


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copy(content, path)
    else:
        path.write_text(content)


def export_coco(images, path, directory, format_name='{}'.format, key='file_name', names=NAMES):
    """The images are renumbered, so that every split has the same file names."""
    records = []
    boxes = []
    for index, (file, width, height, rows) in enumerate(images):
        write_file(f'{directory}/{index}{file.suffix}', file)
        records.append({'id': index, key: format_name(f'{index}{file.suffix}'), 'width': width, 'height': height})
        boxes += [dict(image_id=index, category_id=names.index(name), bbox=box) for name, *box in rows]
    categories = [dict(id=index, name=name) for index, name in enumerate(names)]
    write_file(path, json.dumps(dict(images=records, annotations=boxes, categories=categories)))


def export_yolo(images, label_directory, directory, polygons=False, names=NAMES):
    for index, (file, width, height, rows) in enumerate(images):
        write_file(f'{directory}/{index}{file.suffix}', file)
        lines = []
        for name, x, y, w, h in rows:
            values = [x, y, x + w, y, x + w / 2, y + h] if polygons else [x + w / 2, y + h / 2, w, h]
            fractions = [
                f'{value / (height if value_index % 2 else width):.8f}' for value_index, value in enumerate(values)
            ]
            lines.append(' '.join([str(names.index(name)), *fractions]))
        write_file(f'{label_directory}/{index}.txt', '\n'.join(lines))


def export_voc(images, label_directory, directory, prefix=''):
    for index, (file, width, height, rows) in enumerate(images):
        write_file(f'{directory}/{prefix}{index}{file.suffix}', file)
        objects = ''.join(
            f'<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>'
            f'<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>'
            for name, x, y, w, h in rows
        )
        size = f'<size><width>{width}</width><height>{height}</height></size>'
        write_file(
            f'{label_directory}/{prefix}{index}.xml',
            f'<annotation><filename>old.jpg</filename>{size}{objects}</annotation>',
        )


def export_cvat_coco(images, split):
    name = dict(train='Train', val='Validation')[split]
    export_coco(images, f'annotations/instances_{name}.json', f'images/{name}')


def export_coco_download(images, split):
    export_coco(images, f'annotations/instances_{split}2014.json', f'{split}2014')
    export_coco([], f'annotations/person_keypoints_{split}2014.json', '')


def export_lvis(images, split):
    export_coco(
        images, f'lvis_v1_{split}.json', f'{split}2017', f'http://example.org/{split}2017/{{}}'.format, 'coco_url'
    )


def export_fiftyone(images, split):
    export_coco(images, f'{split}/labels.json', f'{split}/data')


def export_label_studio(images, split):
    export_coco(images, f'{split}/result.json', f'{split}/images', '..\\..\\media\\upload\\3\\{}'.format)


def export_labelme_coco(images, split):
    export_coco(images, f'{split}/annotations.json', f'{split}/JPEGImages', 'JPEGImages/{}'.format)
    write_file(f'{split}/Visualization/0.png', images[1][0])


def export_ultralytics(images, split):
    export_yolo(images, f'labels/{split}', f'images/{split}', polygons=True)
    settings = dict(path='../datasets/mine', train='images/train', val='images/val', test=None, download='exit()')
    write_file('mine.yaml', yaml.dump(settings | dict(names=dict(enumerate(NAMES)))))


def export_roboflow_yolo(images, split):
    directory = split.replace('val', 'valid')
    export_yolo(images, f'{directory}/labels', f'{directory}/images')
    write_file(
        'data.yaml', f'train: ../train/images\nval: ../valid/images\ntest: ../test/images\n\nnc: 3\nnames: {NAMES}'
    )


def export_darknet(images, split):
    export_yolo(images, f'obj_{split}_data', f'obj_{split}_data')
    write_file(f'{split}.txt', '\n'.join(f'data/obj_{split}_data/{index}.png' for index in range(len(images))))
    write_file('obj.names', '\n'.join(NAMES))


def export_vocdevkit(images, split):
    export_voc(images, 'VOC2007/Annotations', 'VOC2007/JPEGImages', prefix=split[0])
    write_file(f'VOC2007/SegmentationClass/{split[0]}0.png', images[1][0])
    write_file(f'VOC2007/ImageSets/Main/{split}.txt', ''.join(f'{split[0]}{index}\n' for index in range(len(images))))
    write_file(f'VOC2007/ImageSets/Main/ellipse_{split}.txt', 't0 -1')


def export_roboflow_voc(images, split):
    export_voc(images, split, split)


def export_labelme(images, split):
    for index, (file, width, height, rows) in enumerate(images):
        write_file(f'{split}/{index}.png', file)
        shapes = [
            dict(label=name, shape_type='rectangle', points=[[x + w, y], [x, y + h]]) for name, x, y, w, h in rows
        ]
        shapes.append(dict(label='nose', shape_type='point', points=[[1, 1]]))
        write_file(
            f'{split}/{index}.json',
            json.dumps(dict(shapes=shapes, imagePath='a.png', imageWidth=width, imageHeight=height)),
        )


LAYOUTS = [
    *(export_cvat_coco, export_coco_download, export_lvis, export_fiftyone, export_label_studio, export_labelme_coco),
    *(export_ultralytics, export_roboflow_yolo, export_darknet, export_vocdevkit, export_roboflow_voc, export_labelme),
]
