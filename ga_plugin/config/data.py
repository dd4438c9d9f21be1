"""Set the datasets of a config from the data flags, and build them."""

import copy
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from ga_plugin.checkpoint.saved_settings import get_innermost_dataset
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.evaluators import add_proposal_recall, pack_instances, replace_coco_metrics
from ga_plugin.datasets.checks.image_counts import describe_image_counts, find_readable_splits
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.records import pause_garbage_collection
from ga_plugin.datasets.splits.split import Split, join_dataset_options, list_split_options
from ga_plugin.datasets.wrappers import unwrap_dataset
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_type_name, iter_nested_dicts

# The options that a dataset config retains when its annotations are replaced.
RETAINED_OPTIONS = ('pipeline', 'test_mode', 'filter_cfg', 'indices', 'serialize_data', 'proposals', 'max_refetch')
MAX_LIST_WIDTH = 200  # characters of a list of class names in the log
# These accept a built `dataset`. A third-party wrapper may accept only configs.
WRAPPER_TYPES = ('ClassBalancedDataset', 'MultiImageMixDataset', 'RepeatDataset')


def set_training_data(config: Config, sources: Sequence[DataSource], reader: AnnotationReader) -> None:
    """Set the datasets and every `num_classes` of `config` from `sources`. Their classes are joined by name."""
    train_splits = []
    val_splits = []
    class_names = []
    for source in sources:
        train, val = source.get_training_splits(reader)
        train_splits.append(train)
        val_splits.append(val)
        class_names += _list_classes(train.unfiltered, val.unfiltered, reader)
        # The subsets of an automatic split are logged later, because other data or an earlier model can change them.
        splits = {'the automatic split': train.unfiltered} if train.holdout else {'train': train, 'val': val}
        splits |= find_readable_splits(source, ['test'], reader, reader.log)
        prefix = f'{source.root}: ' if len(sources) > 1 else ''
        reader.log(prefix + describe_image_counts(splits, reader))
    classes = list(dict.fromkeys(class_names))
    train_names = {name for split in train_splits for name in reader.read(split.unfiltered).used_class_names}
    description = ' and '.join(str(split.unfiltered) for split in train_splits)
    if not train_names:
        raise InputError(f'{description} has no boxes; expected at least one for training.')
    if val_only_names := sorted(set(classes) - train_names):
        reader.log(f'{description} has no box of {val_only_names}, so their AP will be zero')
    if len(sources) > 1:
        _log_missing_classes(train_splits, classes, reader)
    _set_dataset(config, 'train', train_splits, classes)
    set_evaluation_data(config, val_splits, classes)


def _list_classes(train: Split, val: Split, reader: AnnotationReader) -> list[str]:
    """Return the categories of `train`, without those that have no box in either split."""
    train_content = reader.read(train)
    val_names = reader.read(val).used_class_names
    used_names = train_content.used_class_names | val_names
    declared_names = train_content.declared_ids or sorted(used_names)
    if unknown_names := sorted(val_names.difference(declared_names)):
        raise InputError(f"{val} has boxes of '{unknown_names[0]}', a class that {train} lacks.")
    return [name for name in declared_names if name in used_names]


def _log_missing_classes(splits: Sequence[Split], classes: Sequence[str], reader: AnnotationReader) -> None:
    """A differently spelled name, or a class that was added to one dataset only, shows up here."""
    for split in splits:
        used_names = reader.read(split.unfiltered).used_class_names
        if missing_names := [name for name in classes if name not in used_names]:
            listed_names = textwrap.shorten(', '.join(map(repr, missing_names)), MAX_LIST_WIDTH)
            reader.log(f'{split.unfiltered} has no box of {listed_names}. Any such object in it trains as background.')


def set_evaluation_data(
    config: Config, splits: Sequence[Split], classes: Sequence[str], **dataset_options: Any
) -> None:
    """Make the val and test dataloaders and evaluators of `config` read `splits`, with labels ordered as `classes`."""
    set_num_classes(config, len(classes))
    add_proposal_recall(config)
    for stage in ('val', 'test'):
        if config.get(f'{stage}_dataloader'):
            _set_dataset(config, stage, splits, classes).update(test_mode=True, **dataset_options)
            pack_instances(config, stage)
            replace_coco_metrics(config, stage)


def iter_split_cfgs(config: Config, *stages: str) -> Iterator[Any]:
    """Yield the dict that selects each split of each `ga_plugin.CocoDataset` in the dataloaders of `stages`."""
    for dataset_cfg in iter_nested_dicts([config.get(f'{stage}_dataloader') for stage in stages]):
        if get_type_name(dataset_cfg) == 'ga_plugin.CocoDataset':
            yield from list_split_options(dataset_cfg)


def set_proposal_files(config: Config, files: Mapping[str, Path]) -> None:
    """Set `proposals` in the datasets of `config`. `files` maps 'train' and 'val' to files of saved proposals."""
    for split_name, path in files.items():
        for stage in ('train',) if split_name == 'train' else ('val', 'test'):
            dataloader_cfg = config.get(f'{stage}_dataloader')
            if 'ga_plugin.LoadProposals' not in map(get_type_name, iter_nested_dicts(dataloader_cfg)):
                raise InputError(
                    f'--{split_name}-proposals needs a Fast R-CNN config, such as compact/ga-fast-rcnn_r18_fpn.py.'
                )
            get_innermost_dataset(dataloader_cfg).proposals = str(path)


def set_num_classes(config: Config, count: int) -> None:
    """Set every `num_classes` in `config.model` to `count`, except that of the class-agnostic `rpn_head`."""
    for name, component_cfg in config.get('model', {}).items():
        for options in iter_nested_dicts(component_cfg):
            if name != 'rpn_head' and 'num_classes' in options:
                options['num_classes'] = count


def build_dataset(config: Config, stage: str, reader: AnnotationReader | None = None) -> Any:
    """Build the dataset of `stage` ('train', 'val' or 'test'). With `reader`, its parsed files are reused."""
    dataloader_cfg = _get_dataloader_cfg(config, stage)
    with convert_build_errors(config):
        dataset = _build_coco_datasets(copy.deepcopy(dataloader_cfg.dataset), reader)
        return DATASETS.build(dataset) if isinstance(dataset, dict) else dataset


def list_image_records(dataset: Any) -> list[dict[str, Any]]:
    """Return the data info of each image of `dataset` once, even if a wrapper repeats it."""
    dataset = unwrap_dataset(dataset)
    with pause_garbage_collection():
        return [{'instances': [], **dataset.get_data_info(index)} for index in range(len(dataset))]


def _build_coco_datasets(dataset_cfg: Any, reader: AnnotationReader | None) -> Any:
    """Return `dataset_cfg` with each `ga_plugin.CocoDataset` built, so that it receives `reader` as an argument.

    Wrappers remain configs, because mmengine's wrappers reject a built wrapper as their dataset.
    """
    with DefaultScope.overwrite_default_scope(dataset_cfg.get('_scope_')):
        if get_type_name(dataset_cfg) == 'ga_plugin.CocoDataset':
            return DATASETS.build(dataset_cfg, default_args={'reader': reader})
        if get_type_name(dataset_cfg) == 'ConcatDataset':
            return {**dataset_cfg, 'datasets': [_build_coco_datasets(cfg, reader) for cfg in dataset_cfg['datasets']]}
        if get_type_name(dataset_cfg) in WRAPPER_TYPES:
            return {**dataset_cfg, 'dataset': _build_coco_datasets(dataset_cfg['dataset'], reader)}
    return dataset_cfg


def _get_dataloader_cfg(config: Config, stage: str) -> Any:
    if not config.get(f'{stage}_dataloader'):
        raise InputError(f'The config has no {stage}_dataloader.')
    return config[f'{stage}_dataloader']


def _set_dataset(config: Config, stage: str, splits: Sequence[Split], classes: Sequence[str]) -> Any:
    """Return the new dataset config. Wrappers remain, but a `ConcatDataset` is replaced and only its pipeline kept."""
    parent_cfg = _get_dataloader_cfg(config, stage)
    while 'dataset' in parent_cfg.dataset:
        parent_cfg = parent_cfg.dataset
    concatenated_cfgs = parent_cfg.dataset.get('datasets') or ()
    pipelines = {repr(get_innermost_dataset({'dataset': cfg}).get('pipeline')) for cfg in concatenated_cfgs}
    if len(pipelines) > 1:
        raise InputError(
            f'--data cannot tell which pipeline to use: the datasets of {stage}_dataloader have {len(pipelines)} '
            'different pipelines; expected 1.'
        )
    parent_cfg.dataset = {
        **{key: value for key, value in get_innermost_dataset(parent_cfg).items() if key in RETAINED_OPTIONS},
        'type': 'ga_plugin.CocoDataset',
        **join_dataset_options(splits),
        'metainfo': {'classes': tuple(classes)},
    }
    for transform_cfg in iter_nested_dicts(parent_cfg.dataset.get('pipeline')):
        if get_type_name(transform_cfg) == 'LoadImageFromFile' and transform_cfg.get('color_type', 'color') == 'color':
            transform_cfg['type'] = 'ga_plugin.LoadImageFromFile'
    return parent_cfg.dataset
