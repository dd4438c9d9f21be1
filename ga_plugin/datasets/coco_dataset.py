"""The dataset class for every annotation format. It matches classes by name, and validates its images when built."""

import pickle
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.datasets import CocoDataset as MMDetCocoDataset
from numpy.typing import NDArray

from ga_plugin.datasets.checks.boxes import check_boxes
from ga_plugin.datasets.io.images import inspect_image
from ga_plugin.datasets.masks import denormalize_polygons, parse_segmentation
from ga_plugin.datasets.proposal_files import attach_proposals
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.records import AnnotationFile, ImageRecord, pause_garbage_collection
from ga_plugin.datasets.splits.manifest import MANIFEST_KEY, SplitManifest
from ga_plugin.datasets.splits.split import Split
from ga_plugin.datasets.tiling import build_tile_records
from ga_plugin.datasets.transforms.load_image import LoadImageFromFile
from ga_plugin.errors import InputError, suggest_nearest_name
from ga_plugin.registry import DATASETS
from ga_plugin.utils.setting_types import PositiveInt

MAX_LISTED_ERRORS = 3
UNKNOWN_CLASSES_KEY = 'unknown_classes'  # in the metainfo: the number of skipped boxes, by class name


@DATASETS.register_module()
class CocoDataset(BaseDetDataset):
    """A detection dataset that also takes the arguments of MMDetection's `CocoDataset`.

    Each instance's 'bbox' is clipped to its image. If that changes it, 'stated_bbox' has the original for evaluation.

    Args:
        format: 'coco', 'yolo', 'voc' or 'labelme'. `--data` sets it and the next four arguments; see `Split`.
        subset: The split to read, if `ann_file` holds several.
        holdout: The options of an automatic split.
        excluded_files: The file names of the images to leave out, joined by newlines.
        more_splits: Further datasets to read, each as a dict of `ann_file`, `data_prefix` and the arguments above.
            Their image ids get the prefix '2:', '3:' and so on.
        skip_unknown_classes: Leave out the boxes of classes that `metainfo` lacks, instead of raising an error.
        proposals: A file of saved proposals, for `ga_plugin.LoadProposals`.
        tile_size: If set, each image is replaced by its tiles of this side length in pixels.
        reader: Provides the files that are parsed already, and receives the log messages. Not a config option.
    """

    METAINFO = {'classes': MMDetCocoDataset.METAINFO['classes']}  # noqa: RUF012

    def __init__(
        self,
        *args: Any,
        format: str = 'coco',
        subset: str | None = None,
        holdout: dict[str, Any] | None = None,
        excluded_files: str | None = None,
        more_splits: Sequence[dict[str, Any]] = (),
        skip_unknown_classes: bool = False,
        proposals: str | None = None,
        tile_size: PositiveInt | None = None,
        reader: AnnotationReader | None = None,
        **kwargs: Any,
    ):
        self._format = format
        self._selection = subset, holdout, excluded_files
        self._more_splits = [Split.from_dataset_options(options) for options in more_splits]
        self._skip_unknown_classes = skip_unknown_classes
        self._reader = reader or AnnotationReader()
        self.proposals = proposals
        self.tile_size = tile_size
        super().__init__(*args, **kwargs)

    @property
    def splits(self) -> list[Split]:
        """The annotations and images that this dataset reads."""
        image_directory = Path(self.data_prefix.get('img', ''))
        return [Split(Path(self.ann_file), image_directory, self._format, *self._selection), *self._more_splits]

    @property
    def _description(self) -> str:
        return ' and '.join(map(str, self.splits))

    def full_init(self) -> None:
        super().full_init()
        self._reader = AnnotationReader()  # frees the parsed file

    @pause_garbage_collection()
    def load_data_list(self) -> list[dict[str, Any]]:
        """Return the data info of each image or tile. Raise `InputError` for an invalid image or annotation."""
        contents = [self._reader.read(split) for split in self.splits]
        self._check_classes(contents)
        if not any(content.images for content in contents):
            raise InputError(f'{self._description} lists no images.')
        self._metainfo['category_ids'] = self._list_category_ids(contents)
        self._record_automatic_splits()

        data_list = []
        for number, (split, content) in enumerate(zip(self.splits, contents, strict=True), start=1):
            infos = self._load_split(split, content)
            data_list += infos if number == 1 else [{**info, 'img_id': f'{number}:{info["img_id"]}'} for info in infos]
        if self.proposals:
            attach_proposals(self.proposals, data_list, self.ann_file)
        if self.tile_size:
            if not any(isinstance(transform, LoadImageFromFile) for transform in self.pipeline.transforms):
                raise InputError(f"tile_size={self.tile_size} needs 'ga_plugin.LoadImageFromFile' in the pipeline.")
            self._reader.log(f'{self._description}: {len(data_list):,} images are cut into tiles')
            return [tile for info in data_list for tile in build_tile_records(info, self.tile_size)]
        return data_list

    def filter_data(self) -> list[dict[str, Any]]:
        """In training, apply `filter_cfg` and skip the images that have only ignored boxes."""
        filter_cfg = {} if self.test_mode else self.filter_cfg or {}
        filtered_infos = [
            info
            for info in self.data_list
            if min(info['width'], info['height']) >= filter_cfg.get('min_size', 0)
            and (info['instances'] or not filter_cfg.get('filter_empty_gt'))
        ]
        if skipped_count := len(self.data_list) - len(filtered_infos):
            self._reader.log(f'{self._description}: filter_cfg skipped {skipped_count} empty or small images')
        # With only ignored boxes, a stage can get no sample, and distributed training no gradient.
        valid_infos = [info for info in filtered_infos if self.test_mode or not _has_only_ignored_boxes(info)]
        if skipped_count := len(filtered_infos) - len(valid_infos):
            self._reader.log(
                f'{self._description}: skipped {skipped_count} images whose only boxes are crowds or ignored'
            )
        if not valid_infos:
            raise InputError(f'{self._description}: no image is left to train on.')
        return valid_infos

    def _check_classes(self, contents: Sequence[AnnotationFile]) -> None:
        classes = self.metainfo['classes']
        used_names = {name for content in contents for name in content.used_class_names}
        unknown_names = used_names.difference(classes)
        if not unknown_names:
            return
        if not self._skip_unknown_classes or unknown_names == used_names:
            raise InputError(
                f"{self._description} has boxes of '{min(unknown_names)}', which is not one of the model's classes."
                + suggest_nearest_name(min(unknown_names), classes)
            )
        images = [image for content in contents for image in content.images]
        counts = Counter(box.name for image in images for box in image.annotations if box.name in unknown_names)
        self._metainfo[UNKNOWN_CLASSES_KEY] = dict(sorted(counts.items()))

    def _record_automatic_splits(self) -> None:
        """Checkpoints store the metainfo of the training set, under any runner."""
        automatic_splits = [self._reader.get_automatic_split(split) for split in self.splits if split.holdout]
        if automatic_splits and not self.test_mode:
            manifest = SplitManifest.concatenate([split.build_manifest() for split in automatic_splits])
            self._metainfo.update({'split_seed': automatic_splits[0].seed, MANIFEST_KEY: manifest.encode()})

    def _load_split(self, split: Split, content: AnnotationFile) -> list[dict[str, Any]]:
        needs_masks = any(getattr(transform, 'with_mask', False) for transform in self.pipeline.transforms)
        data_list = self._build_data_list(split, content, with_masks=needs_masks or self.test_mode)
        empty_count = check_boxes(content, [(info['width'], info['height']) for info in data_list], str(split))
        if empty_count and self.test_mode:
            self._reader.log(f'{split}: {empty_count} boxes have no area on their image, and count as missed')
        elif empty_count:
            self._reader.log(f'{split}: skipped {empty_count} boxes with no area on their image')
        if needs_masks:
            _check_masks(split, data_list)
        return data_list

    def _build_data_list(self, split: Split, content: AnnotationFile, with_masks: bool) -> list[dict[str, Any]]:
        """Return the data info of each image in `content`, or raise one error for all the invalid images."""
        labels = {name: label for label, name in enumerate(self.metainfo['classes'])}
        find_image = self._reader.build_image_finder(split)
        data_list = []
        errors = []
        for index, image in enumerate(content.images):
            try:
                path = find_image(image.file_name)
                data_list.append(
                    _build_data_info(image, path, labels, content.is_normalized, self.test_mode, with_masks)
                )
            except InputError as error:
                location = f'images[{index}] (id {image.id!r})' if split.format == 'coco' else image.id
                errors.append(f'{location}: {error}')
        if len(errors) > MAX_LISTED_ERRORS:
            errors[MAX_LISTED_ERRORS:] = [f'and {len(errors) - MAX_LISTED_ERRORS:,} more images']
        if errors:
            raise InputError(f'{split}: {"; ".join(errors)}.')
        return data_list

    def _serialize_data(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return mmengine's layout, without its `gc.collect()`, which traverses every record of the parsed file."""
        records = [pickle.dumps(info) for info in self.data_list]
        self.data_list.clear()
        end_offsets = np.cumsum([len(record) for record in records], dtype=np.int64)
        return np.frombuffer(bytearray().join(records), np.uint8), end_offsets

    def _list_category_ids(self, contents: Sequence[AnnotationFile]) -> list[int | str]:
        """Return the category id of each label, for result files: that of the first of `contents` with the class.

        A class that none has, or whose id belongs to another class already, gets an unused id.
        """
        category_ids: dict[str, int | str] = {}
        for content in contents:
            used_ids = set(category_ids.values())
            for name, category_id in content.category_ids.items():
                if category_id not in used_ids:
                    category_ids.setdefault(name, category_id)
        unused_id = max((int(value) for value in category_ids.values() if str(value).isdecimal()), default=0) + 1
        return [category_ids.get(name, unused_id + label) for label, name in enumerate(self.metainfo['classes'])]


def _check_masks(split: Split, data_list: list[dict[str, Any]]) -> None:
    image_ids = [info['img_id'] for info in data_list for instance in info['instances'] if 'mask' not in instance]
    if image_ids:
        raise InputError(
            f"The config uses masks, but {split} has {len(image_ids):,} boxes with no 'segmentation', "
            f'the first on image {image_ids[0]!r}.'
        )


def _has_only_ignored_boxes(info: dict[str, Any]) -> bool:
    return bool(info['instances']) and all(instance['ignore_flag'] for instance in info['instances'])


def _read_image_size(image: ImageRecord, path: str) -> tuple[int, int]:
    """Return the (width, height) of the file at `path`. Raise if `image` declares another size."""
    size = inspect_image(path)
    if image.width in (None, size.width) and image.height in (None, size.height):
        return size.width, size.height
    declared_size = f'{image.width or size.width:g}x{image.height or size.height:g}'
    message = f"its size is declared as {declared_size}, but '{path}' is {size.width}x{size.height}"
    if size.is_transposed and (image.width, image.height) == (size.height, size.width):
        message += (
            " once its EXIF rotation is applied. If the boxes refer to the unrotated image, remove the file's EXIF "
            'orientation; otherwise swap width and height'
        )
    raise InputError(message)


def _build_data_info(
    image: ImageRecord, path: str, labels: dict[str, int], is_normalized: bool, test_mode: bool, with_masks: bool
) -> dict[str, Any]:
    width, height = _read_image_size(image, path)
    instances = []
    for (x, y, w, h), name, _, segmentation, is_crowd, is_ignored, area in image.annotations:
        if name not in labels:
            continue
        if is_normalized:
            x, y, w, h = x * width, y * height, w * width, h * height
        unclipped_bbox = [x, y, x + w, y + h]
        bbox = unclipped_bbox
        if x < 0 or y < 0 or x + w > width or y + h > height:
            x1, y1 = max(x, 0.0), max(y, 0.0)
            bbox = [x1, y1, max(x1, min(x + w, width)), max(y1, min(y + h, height))]
        has_area = bbox[2] > bbox[0] and bbox[3] > bbox[1]
        if not (test_mode or has_area):
            continue
        instance = {'bbox': bbox, 'bbox_label': labels[name], 'ignore_flag': int(is_ignored)}
        if bbox is not unclipped_bbox:
            instance['stated_bbox'] = unclipped_bbox
        if is_ignored:
            instance['iscrowd'] = int(is_crowd)
        if area:
            instance['area'] = area
        mask = parse_segmentation(segmentation) if with_masks else None
        if mask:
            instance['mask'] = denormalize_polygons(mask, width, height) if is_normalized else mask
        elif with_masks and not has_area:
            instance['mask'] = {'size': [height, width], 'counts': [height * width]}  # the RLE of an empty mask
        instances.append(instance)
    return {
        'img_path': path,
        'img_id': image.id,
        'file_name': image.file_name,
        'width': width,
        'height': height,
        'instances': instances,
    }
