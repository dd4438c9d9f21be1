"""Read the training and the validation set once, and log their contents and issues."""

from dataclasses import dataclass
from typing import Any

from mmengine.config import Config

from ga_plugin.config.data import build_dataset, list_image_records
from ga_plugin.datasets.checks.issues import count_outlines, find_dataset_issues
from ga_plugin.datasets.coco_dataset import CocoDataset
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.splits.manifest import SUBSETS, SplitManifest
from ga_plugin.datasets.splits.run_images import RunImages
from ga_plugin.datasets.splits.split import Split
from ga_plugin.datasets.wrappers import unwrap_dataset
from ga_plugin.utils.config_tree import get_type_name

MASK_CONFIG = 'compact/ga-mask-rcnn_r18_fpn.py'


@dataclass(frozen=True)
class DatasetSummary:
    """The datasets of a config, already built."""

    training_set: Any
    validation_set: Any  # None if the config has none
    records: list[dict[str, Any]]  # of the training images
    held_out: dict[str, list[str]] | None  # the file names of both subsets of the automatic splits
    manifest: SplitManifest  # also has the training images of the models that the run continues


def summarize_datasets(
    config: Config, reader: AnnotationReader, previous_manifest: SplitManifest | None = None
) -> DatasetSummary:
    """Build the datasets of `config`, and pass their sizes and issues to `reader.log`."""
    training_set = build_dataset(config, 'train', reader)
    validation_set = build_dataset(config, 'val', reader) if config.get('val_dataloader') else None
    train = list_image_records(training_set)
    val = list_image_records(validation_set) if validation_set else []
    source = unwrap_dataset(training_set)
    splits = source.splits if isinstance(source, CocoDataset) else []
    held_out = _list_held_out_files(splits, reader)
    classes = training_set.metainfo.get('classes') or ()
    reader.log(f'Training has {_format_size(train)} in {len(classes):,} classes. Validation has {_format_size(val)}.')
    images = RunImages(_list_image_paths(train), _list_image_paths(val))
    for message in images.find_leaks() + find_dataset_issues(train, val, classes):
        reader.log(message)
    is_preset = get_type_name(config.model) == 'ga_plugin.FeatureRCNN'
    if is_preset and (outline_count := sum(count_outlines(reader.read(split)) for split in splits)):
        reader.log(
            f'{outline_count:,} training objects have a polygon or a mask. A preset learns only their boxes. '
            f'To learn masks, train {MASK_CONFIG}.'
        )
    inherited_manifests = [previous_manifest.select_subset('train')] if previous_manifest else []
    manifest = SplitManifest.concatenate([images.build_manifest(), *inherited_manifests])
    return DatasetSummary(training_set, validation_set, train, held_out, manifest)


def _list_held_out_files(splits: list[Split], reader: AnnotationReader) -> dict[str, list[str]] | None:
    """Log each automatic split in `splits`. With several datasets, an image's path stands for its file name."""
    held_out: dict[str, list[str]] = {}
    for split in filter(lambda split: split.holdout, splits):
        automatic_split = reader.get_automatic_split(split)
        find_image = reader.build_image_finder(split) if len(splits) > 1 else str
        reader.log((f'{split.unfiltered}: ' if len(splits) > 1 else '') + automatic_split.summary)
        for subset in SUBSETS:
            images = automatic_split.select_subset(subset).images
            held_out.setdefault(subset, []).extend(find_image(image.file_name) for image in images)
    return held_out or None


def _list_image_paths(records: list[dict[str, Any]]) -> list[str]:
    """Return each image file once. The tiles of an image share its path."""
    return list(dict.fromkeys(info['img_path'] for info in records))


def _format_size(images: list[dict[str, Any]]) -> str:
    box_count = sum(not box['ignore_flag'] for info in images for box in info['instances'])
    return f'{len(images):,} images and {box_count:,} boxes'
