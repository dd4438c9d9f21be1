"""The config in a checkpoint. It is stored as Python source, which is parsed and never executed."""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ga_plugin.datasets.io.intensity import IntensityRange, parse_intensity_range
from ga_plugin.utils.config_tree import get_type_name

Settings = dict[str, Any]

# Model keys that only training needs. They may name files on the training machine.
WEIGHT_INIT_KEYS = ('init_cfg', 'pretrained')
DATA_DERIVED_KEYS = ('boxes_per_image', 'tiles')
INTENSITY_RANGE_KEY = 'intensity_range'
PORTABLE_METRICS = ('CocoMetric', 'ga_plugin.CocoMetric', 'ga_plugin.KeptShare', 'ga_plugin.ProposalRecall')
METRIC_OPTIONS = ('type', 'metric', 'classwise', 'iou_thrs', 'max_dets', 'prefix', 'proposal_nums')
DEFAULT_META_KEYS = ('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor')  # of an evaluation pipeline


def parse_settings(text: Any) -> Settings:
    """Return the assignments in `text` whose values consist of literals and `dict(...)`. Others are skipped."""
    settings = {}
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    with suppress(TypeError, ValueError):
                        settings[name] = _evaluate_literal(value)
    return settings


def _evaluate_literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=args, keywords=keywords):
            kwargs = {str(keyword.arg): _evaluate_literal(keyword.value) for keyword in keywords}
            return dict(*map(_evaluate_literal, args), **kwargs)
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_evaluate_literal, keys), map(_evaluate_literal, values), strict=True))
        case ast.List(elts=items):
            return list(map(_evaluate_literal, items))
        case ast.Tuple(elts=items):
            return tuple(map(_evaluate_literal, items))
        case ast.Name(id='inf'):
            return math.inf
        case None:
            raise ValueError
    return ast.literal_eval(node)


def format_settings(settings: Settings) -> str:
    """Return `settings` as the source text that `parse_settings` reads."""
    return ''.join(f'{name} = {value!r}\n' for name, value in settings.items())


def get_innermost_dataset(loader: Mapping[str, Any]) -> Any:
    """Return the dataset config of `loader` inside any wrappers. For concatenated datasets, return the first."""
    dataset = loader['dataset']
    while 'dataset' in dataset or dataset.get('datasets'):
        dataset = dataset['dataset'] if 'dataset' in dataset else dataset['datasets'][0]
    return dataset


def get_intensity_range(config: Mapping[str, Any]) -> IntensityRange | None:
    """Return the mapping of 16-bit images that a config or saved settings hold, or None."""
    return parse_intensity_range(config.get(INTENSITY_RANGE_KEY))


def extract_inference_settings(config: Mapping[str, Any]) -> Settings:
    """Return the keys of `config` that inference and evaluation need, without any file path."""
    stage = 'val' if config.get('val_dataloader') else 'test'
    model = {'data_preprocessor': config.get('data_preprocessor'), **config['model']}
    settings = {'model': _drop_keys(model, WEIGHT_INIT_KEYS), **{name: config.get(name) for name in DATA_DERIVED_KEYS}}
    if intensity_range := get_intensity_range(config):
        settings[INTENSITY_RANGE_KEY] = intensity_range
    if loader := config.get(f'{stage}_dataloader'):
        metrics = config.get(f'{stage}_evaluator') or []
        pipeline = _drop_keys(get_innermost_dataset(loader).get('pipeline', []), ('backend_args',))
        settings['val_dataloader'] = {'dataset': {'pipeline': pipeline}}
        settings['val_evaluator'] = [
            {name: value for name, value in metric.items() if name in METRIC_OPTIONS}
            for metric in (metrics if isinstance(metrics, list) else [metrics])
            if get_type_name(metric) in PORTABLE_METRICS
        ]
    return settings


def _drop_keys(value: Any, names: tuple[str, ...]) -> Any:
    if isinstance(value, Mapping):
        return {name: _drop_keys(item, names) for name, item in value.items() if name not in names}
    return type(value)(_drop_keys(item, names) for item in value) if isinstance(value, list | tuple) else value
