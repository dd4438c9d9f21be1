import json
import shutil
from pathlib import Path

import pytest
from mmengine.registry import DATASETS

from ga_plugin.config.data import build_dataset, set_training_data
from ga_plugin.config.loading import load_config
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.errors import InputError
from tests.builders import MMDET_CONFIGS


def build_config(source):
    config = load_config('compact/ga-faster-rcnn_r18_fpn.py')
    set_training_data(config, [source], AnnotationReader())
    return config


def copy_with_edit(shapes, split, edit):
    root = Path(shutil.copytree(shapes, 'data'))
    content = json.loads((root / f'{split}.json').read_text())
    edit(content)
    (root / f'{split}.json').write_text(json.dumps(content))
    return DataSource(root)


@pytest.mark.parametrize(
    ('files', 'directories', 'flags'),
    [
        (['train.json', 'val.json'], ['images'], {}),
        (['annotations/instances_train2017.json', 'annotations/instances_val2017.json'], ['train2017', 'val2017'], {}),
        (['train/_annotations.coco.json', 'valid/_annotations.coco.json'], ['train', 'valid'], {}),
        (['a.json', 'b.json'], ['photos'], dict(train_ann='a.json', val_ann='data/b.json', images='photos')),
    ],
)
@pytest.mark.usefixtures('mmdet_scope')
def test_each_layout_sets_paths_and_classes(shapes, files, directories, flags):
    for directory in directories:
        shutil.copytree(shapes / 'images', Path('data', directory))
    for split, name in zip(('train', 'val'), files, strict=True):
        Path('data', name).parent.mkdir(exist_ok=True)
        shutil.copy(shapes / f'{split}.json', Path('data', name))
    config = build_config(DataSource(Path('data'), **{flag: Path(value) for flag, value in flags.items()}))
    datasets = [DATASETS.build(config[f'{stage}_dataloader'].dataset) for stage in ('train', 'val', 'test')]
    assert [len(dataset) for dataset in datasets] == [8, 3, 3]
    assert config.model.roi_head.bbox_head.num_classes == 3


def test_an_unused_parent_category_is_no_class(shapes):
    source = copy_with_edit(shapes, 'train', lambda content: content['categories'].insert(0, dict(id=0, name='shapes')))
    assert build_config(source).val_dataloader.dataset.metainfo.classes == ('rectangle', 'ellipse', 'triangle')


def test_a_class_that_only_val_has_is_rejected(shapes):
    with pytest.raises(InputError, match=r"'oval', a class that .*train\.json lacks"):
        build_config(copy_with_edit(shapes, 'val', lambda content: content['categories'][1].update(name='oval')))


@pytest.mark.usefixtures('mmdet_scope')
def test_a_training_file_used_for_validation_resolves_its_own_images(shapes):
    Path('data/annotations').mkdir(parents=True)
    for split in ('train', 'val'):
        shutil.copytree(shapes / 'images', f'data/{split}2017')
        shutil.copy(shapes / f'{split}.json', f'data/annotations/instances_{split}2017.json')
    config = build_config(DataSource(Path('data'), val_ann=Path('data/annotations/instances_train2017.json')))
    assert Path(DATASETS.build(config.val_dataloader.dataset).get_data_info(0)['img_path']).parent.name == 'train2017'


@pytest.fixture
def mmdet_config():
    return load_config(MMDET_CONFIGS / 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py')


def test_the_options_of_an_evaluator_carry_over_or_are_rejected(mmdet_config, shapes):
    mmdet_config.val_evaluator.update(classwise=True, iou_thrs=[0.3])
    set_training_data(mmdet_config, [DataSource(shapes)], AnnotationReader())
    assert mmdet_config.val_evaluator == [
        dict(type='ga_plugin.CocoMetric', classwise=True, iou_thrs=[0.3]),
        dict(type='ga_plugin.ProposalRecall'),
    ]
    mmdet_config.val_evaluator = dict(type='mmdet.CocoMetric', format_only=True)
    with pytest.raises(InputError, match=r'do not support val_evaluator\.format_only'):
        set_training_data(mmdet_config, [DataSource(shapes)], AnnotationReader())


def test_concatenated_datasets_keep_their_common_pipeline(mmdet_config, shapes):
    dataset_cfg = mmdet_config.train_dataloader.dataset
    mmdet_config.train_dataloader.dataset = dict(type='ConcatDataset', datasets=[dataset_cfg, dataset_cfg])
    set_training_data(mmdet_config, [DataSource(shapes)], AnnotationReader())
    assert mmdet_config.train_dataloader.dataset.pipeline == dataset_cfg.pipeline != []
    mmdet_config.train_dataloader.dataset = dict(
        type='ConcatDataset', datasets=[dataset_cfg, dict(dataset_cfg, pipeline=[])]
    )
    with pytest.raises(InputError, match='cannot tell which pipeline'):
        set_training_data(mmdet_config, [DataSource(shapes)], AnnotationReader())


@pytest.mark.parametrize(('wrapper_type', 'expected_length'), [('RepeatDataset', 16), ('mmdet.ConcatDataset', 32)])
def test_wrapped_datasets_reuse_the_parsed_files_of_the_reader(shapes, wrapper_type, expected_length):
    shutil.copytree(shapes, 'data')
    reader = AnnotationReader()
    config = load_config('compact/ga-faster-rcnn_r18_fpn.py')
    set_training_data(config, [DataSource(Path('data'))], reader)
    dataset_cfg = dict(type='RepeatDataset', times=2, dataset=config.train_dataloader.dataset)
    if wrapper_type != 'RepeatDataset':
        dataset_cfg = dict(type=wrapper_type, datasets=[dataset_cfg, dataset_cfg])
    config.train_dataloader.dataset = dataset_cfg
    original_config = config.to_dict()
    Path('data/train.json').write_text('not parsed again')
    assert len(build_dataset(config, 'train', reader)) == expected_length
    assert config.to_dict() == original_config
