"""`check-data --save-as coco`: write the data as it was read."""

import copy
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ga_plugin.config.split_alignment import list_splits
from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.records import AnnotationFile
from ga_plugin.datasets.splits.split import Split, join_dataset_options
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.output_paths import CONVERTED_DATASET_MARKER, OutputType, check_output_paths

SPLIT_NAMES = ('train', 'val', 'test')


def save_as_coco(
    config: Config, sources: Sequence[DataSource], output_directory: Path, reader: AnnotationReader
) -> list[str]:
    """Write train.json and val.json of `config`, and test.json of its `sources`. Return a log message for each.

    A split that the data lacks gets a file with no images, so that no file of an earlier call remains.
    """
    test_splits = [split for source in sources if (split := source.find('test', reader))]
    splits_by_file = [list_splits(config, 'train'), list_splits(config, 'val'), test_splits]
    all_splits = [split for splits in splits_by_file for split in splits]
    paths = [output_directory / f'{name}.json' for name in SPLIT_NAMES]
    check_output_paths(
        [(path, OutputType.CONVERTED_DATASET) for path in paths], [split.annotations for split in all_splits]
    )
    category_ids = _merge_categories(list(map(reader.read, all_splits)))
    silent_reader = copy.copy(reader)  # shares the parsed files
    silent_reader.log = lambda _: None  # The training and the validation split are logged already.
    contents = [
        _build_content(_read_images(splits, list(category_ids), silent_reader), category_ids)
        for splits in splits_by_file
    ]
    messages = []
    for path, content in zip(paths, contents, strict=True):
        write_atomic(path, json.dumps(content))
        messages.append(f'Wrote {path}: {len(content["images"]):,} images and {len(content["annotations"]):,} boxes')
    return messages


def _merge_categories(contents: Sequence[AnnotationFile]) -> dict[str, int]:
    """Return the id of each class that has a box, in the order of the training split."""
    used_names = {name for content in contents for name in content.used_class_names}
    ids: dict[str, int | str] = {}
    for content in contents:
        for name, category_id in content.category_ids.items():
            if name in used_names:
                ids.setdefault(name, category_id)
    names = sorted(ids) if contents[0].declared_ids is None else list(ids)
    return dict(zip(names, _convert_ids([ids[name] for name in names]), strict=True))


def _convert_ids(ids: Sequence[int | str]) -> list[int]:
    """COCO needs distinct integers. Other `ids` are replaced by numbers from 1."""
    integer_ids = [value for value in ids if isinstance(value, int)]
    return integer_ids if len(set(integer_ids)) == len(ids) else list(range(1, len(ids) + 1))


def _read_images(splits: Sequence[Split], classes: Sequence[str], reader: AnnotationReader) -> list[dict[str, Any]]:
    if not any(reader.read(split).images for split in splits):
        return []
    # In test mode, the dataset keeps every image, box and mask.
    dataset = CocoDataset(**join_dataset_options(splits), metainfo={'classes': classes}, test_mode=True, reader=reader)
    return [dataset.get_data_info(index) for index in range(len(dataset))]


def _build_content(infos: Sequence[dict[str, Any]], category_ids: dict[str, int]) -> dict[str, Any]:
    ids_by_label = list(category_ids.values())
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, info in zip(_convert_ids([info['img_id'] for info in infos]), infos, strict=True):
        path = os.path.abspath(info['img_path'])
        images.append({'id': image_id, 'file_name': path, 'width': info['width'], 'height': info['height']})
        for instance in info['instances']:
            category_id = ids_by_label[instance['bbox_label']]
            ids = {'id': len(annotations) + 1, 'image_id': image_id, 'category_id': category_id}
            annotations.append(ids | _convert_instance(instance))
    return {
        'info': {'description': CONVERTED_DATASET_MARKER},
        'categories': [{'id': category_id, 'name': name} for name, category_id in category_ids.items()],
        'images': images,
        'annotations': annotations,
    }


def _convert_instance(instance: dict[str, Any]) -> dict[str, Any]:
    x1, y1, x2, y2 = instance.get('stated_bbox', instance['bbox'])
    bbox = [round(value, 6) for value in (x1, y1, x2 - x1, y2 - y1)]  # removes the rounding error of x2 - x1
    record = {'bbox': bbox, 'area': instance.get('area', bbox[2] * bbox[3]), 'iscrowd': instance.get('iscrowd', 0)}
    if instance['ignore_flag'] and not record['iscrowd']:
        record['ignore'] = 1
    if 'mask' in instance:
        record['segmentation'] = instance['mask']
    return record
