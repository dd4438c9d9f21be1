"""`config.intensity_range`: the mapping of 16-bit images. A model that was trained on 8-bit images has no such key."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from mmengine.config import Config

from ga_plugin.checkpoint.saved_settings import INTENSITY_RANGE_KEY, get_intensity_range
from ga_plugin.config.dataset_summary import DatasetSummary
from ga_plugin.datasets.io.images import fit_range_to_files
from ga_plugin.datasets.io.intensity import IntensityRange
from ga_plugin.datasets.transforms.load_image import LoadImageFromFile
from ga_plugin.utils.config_tree import get_type_name, iter_nested_dicts

LOADER_TYPE = 'ga_plugin.LoadImageFromFile'


def apply_fitted_intensity_range(config: Config, data: DatasetSummary, overridden_keys: Collection[str]) -> list[str]:
    """Fit the range to the training images, unless it is overridden, and set it. Return the messages to log."""
    if INTENSITY_RANGE_KEY in overridden_keys:
        intensity_range = get_intensity_range(config)
    elif any(_find_loaders([data.training_set])):
        intensity_range = fit_range_to_files(record['img_path'] for record in data.records)
    else:
        intensity_range = None
    set_intensity_range(config, intensity_range, data)
    if intensity_range is None:
        return []
    return [f'16-bit pixel values are mapped to 8 bits with intensity_range={intensity_range}.']


def set_intensity_range(
    config: Config, intensity_range: IntensityRange | None, data: DatasetSummary | None = None
) -> None:
    """Set or remove the range in `config`, in its pipelines, and in the built datasets of `data`."""
    dataloaders = [config.get(f'{stage}_dataloader') for stage in ('train', 'val', 'test')]
    owner_cfgs = [config]
    for transform in iter_nested_dicts(dataloaders):
        if (
            intensity_range
            and get_type_name(transform) == 'LoadImageFromFile'
            and transform.get('color_type', 'color') == 'color'
        ):
            transform['type'] = LOADER_TYPE
        if get_type_name(transform) == LOADER_TYPE:
            owner_cfgs.append(transform)
    for owner_cfg in owner_cfgs:
        if intensity_range is None:
            owner_cfg.pop(INTENSITY_RANGE_KEY, None)
        elif get_intensity_range(owner_cfg) != intensity_range:
            owner_cfg[INTENSITY_RANGE_KEY] = intensity_range
    for loader in _find_loaders([data.training_set, data.validation_set] if data else []):
        loader.intensity_range = intensity_range


def _find_loaders(datasets: Iterable[Any]) -> Iterator[LoadImageFromFile]:
    """Yield the image loaders in the pipelines of built `datasets`, and of the datasets that they wrap."""
    for dataset in filter(lambda dataset: dataset is not None, datasets):
        transforms = getattr(getattr(dataset, 'pipeline', None), 'transforms', ())
        yield from (transform for transform in transforms if isinstance(transform, LoadImageFromFile))
        yield from _find_loaders([getattr(dataset, 'dataset', None), *getattr(dataset, 'datasets', ())])
