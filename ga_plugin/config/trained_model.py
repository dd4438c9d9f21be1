"""Load a trained model from a run directory, one checkpoint, or a config with a checkpoint."""

import copy
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.model import revert_sync_batchnorm

from ga_plugin.checkpoint.config_diff import find_differences, find_model_differences
from ga_plugin.checkpoint.io import IMPORT_HINT, get_saved_classes, get_saved_settings, read_checkpoint
from ga_plugin.checkpoint.onnx_metadata import ONNX_SUFFIX, read_onnx_checkpoint
from ga_plugin.checkpoint.saved_settings import (
    Settings,
    extract_inference_settings,
    get_innermost_dataset,
    get_intensity_range,
)
from ga_plugin.checkpoint.settings_checks import check_model, check_pipeline
from ga_plugin.checkpoint.state_dict_checks import check_state_dict
from ga_plugin.checkpoint.work_dir import BEST_MODEL_FILENAME, find_last_checkpoint, find_model_file
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.data import set_num_classes
from ga_plugin.config.image_size import compute_anchor_scales, get_image_size
from ga_plugin.config.intensity import set_intensity_range
from ga_plugin.config.loading import load_config
from ga_plugin.errors import InputError
from ga_plugin.evaluation.error_analysis import DEFAULT_SCORE_THR, SCORE_THR_KEY
from ga_plugin.models.head_settings import get_guided_head_defaults
from ga_plugin.utils.config_tree import get_config_value, get_resize_transforms, get_type_name

# The config keys that only training reads. A model that is opened without a config has none of them.
TRAINING_KEYS = ('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler', 'auto_scale_lr')
# Raised by reading saved settings that do not have the structure of a config.
MALFORMED_SETTINGS_ERRORS = (AttributeError, LookupError, TypeError)


class TrainedModel:
    """A checkpoint and the settings that it was trained with.

    Args:
        model: A run directory, a checkpoint or an exported model. With `checkpoint`, it is that checkpoint's config.
        checkpoint: The weights for the config `model`.
    """

    def __init__(self, model: str | Path, checkpoint: str | Path | None = None):
        self.config_name = model if checkpoint else None
        weights = checkpoint or model
        if Path(weights).suffix == '.py':
            raise InputError(f"'{weights}' is a config; expected CONFIG CHECKPOINT, a checkpoint or a run directory.")
        if not Path(weights).exists():
            raise InputError(f"There is no checkpoint or run directory '{weights}'.")
        self.name = str(weights)  # as the user gave it
        self.path = find_model_file(weights)
        self.is_onnx = self.path.suffix.lower() == ONNX_SUFFIX
        if self.is_onnx and self.config_name:
            raise InputError(f"'{weights}' is an exported model, which takes no config.")
        self.checkpoint = read_onnx_checkpoint(self.path) if self.is_onnx else read_checkpoint(self.path)
        self._settings: Settings = {}
        with suppress(*MALFORMED_SETTINGS_ERRORS):
            self._settings = extract_inference_settings(get_saved_settings(self.checkpoint))

    @property
    def classes(self) -> Sequence[str]:
        """The class names, by label."""
        classes = get_saved_classes(self.checkpoint)
        if not classes:
            raise InputError(f'{self.path} stores no class names; expected them in meta.dataset_meta.classes.')
        return classes

    @property
    def score_thr(self) -> float:
        """The score threshold with the best F1 on the validation data. Only model.safetensors stores one."""
        with suppress(*MALFORMED_SETTINGS_ERRORS, ValueError):
            return float(self.checkpoint['meta']['metrics'][SCORE_THR_KEY])
        return DEFAULT_SCORE_THR

    @property
    def files(self) -> list[Path]:
        """The checkpoint, and the config if one is given."""
        return [self.path, Path(self.config_name)] if self.config_name else [self.path]

    def build_config(self) -> tuple[Config, list[str]]:
        """Return the config with the trained image size, anchors, box counts and intensity range, and log messages."""
        config = load_config(self.config_name) if self.config_name else self._build_saved_config()
        if classes := get_saved_classes(self.checkpoint):
            set_num_classes(config, len(classes))
        if get_type_name(get_config_value(config, 'model.backbone')) == 'ga_plugin.TimmBackbone':
            config.model.backbone.probe = False
            if self._settings:  # A frozen backbone rounds its features, so a model keeps the value of its training.
                config.model.backbone.frozen = get_config_value(self._settings, 'model.backbone.frozen') is not False
        config.boxes_per_image = self._get_box_counts()
        config.tiles = self._get_tiles_cfg()
        set_intensity_range(config, get_intensity_range(self._settings))
        if not self.config_name:
            return config, []
        self._restore_anchors(config)  # It compares the image sizes, so it runs before they are made equal.
        return config, self._restore_image_size(config)

    def get_output_classes(self, config: Config) -> Sequence[str]:
        """Return the names of the labels that the model of `config` predicts. An RPN has only one."""
        return ['object'] if get_type_name(config.model) == 'RPN' else self.classes

    def build_module(self, config: Config) -> Any:
        """Return the model of `config` with these weights, in eval mode on the CPU."""
        with convert_build_errors(config):
            model_cfg = ConfigDict({'data_preprocessor': config.get('data_preprocessor')}, **config.model)
            module = revert_sync_batchnorm(MODELS.build(copy.deepcopy(model_cfg)))
        check_state_dict(module, self.checkpoint, self.path)
        module.load_state_dict(self.checkpoint['state_dict'], strict=False)
        self.load_onnx_model(module)
        return module.eval()

    def load_onnx_model(self, module: Any) -> None:
        """Give `module` the graph of an exported model, which has no state dict. For other models, do nothing."""
        if self.is_onnx:
            module.load_model(self.checkpoint['onnx'])

    def check_compatibility(self, config: Config, overridden_keys: Collection[str]) -> None:
        """Raise `InputError` if `config` contradicts the weights, or if one of `overridden_keys` has no effect."""
        if self.is_onnx and config.get('half'):
            raise InputError(f'--half does not apply to {self.path}, which is exported in float32.')
        for key in overridden_keys:
            if not self.config_name and key.partition('.')[0] in TRAINING_KEYS:
                raise InputError(f'--cfg-options: only training reads {key}, so it changes nothing here.')
            if self.is_onnx and key.startswith('model.'):
                raise InputError(f'--cfg-options: {key} is fixed in {self.path}. Set it when you export the model.')
        if not self._settings:
            return
        model_cfg = extract_inference_settings(config.to_dict())['model']
        for key, value, saved_value in find_model_differences(model_cfg, self._settings['model']):
            hint = 'A run directory or a checkpoint needs no config.'
            if _format_value(saved_value) in ("'GARPNHead'", "'GARetinaHead'"):
                hint = f'To use our head, {IMPORT_HINT}'
            raise InputError(
                f'{self.path} does not fit this config: it was trained with {key}={_format_value(saved_value)}, '
                f'not {_format_value(value)}. {hint}'
            )

    def get_dataset_cfg(self, stage: str) -> Any:
        """Return the dataset config of `stage`. For model.safetensors, it is in the run's last checkpoint."""
        last_path = None
        with suppress(InputError):
            last_path = find_last_checkpoint(self.path.parent) if self.path.name == BEST_MODEL_FILENAME else None
        settings = get_saved_settings(read_checkpoint(last_path) if last_path else self.checkpoint)
        dataloader_cfg = settings[f'{stage}_dataloader']
        return {} if 'datasets' in dataloader_cfg['dataset'] else get_innermost_dataset(dataloader_cfg)

    def _build_saved_config(self) -> Config:
        if not self._settings.get('val_dataloader'):
            raise InputError(f'{self.path} does not hold its settings. Name its config too: CONFIG CHECKPOINT.')
        model_cfg = self._settings['model']
        pipeline = self._settings['val_dataloader']['dataset']['pipeline']
        check_model(model_cfg, self.path)
        check_pipeline(pipeline, self.path)
        config = load_config('ga_plugin::_base_/runtime.py')
        config.update(model=copy.deepcopy(model_cfg), work_dir='work_dirs/test')
        dataset_cfg: dict[str, Any] = {'type': 'ga_plugin.CocoDataset', 'pipeline': pipeline}
        if any(get_type_name(transform) == 'ga_plugin.LoadProposals' for transform in pipeline):
            dataset_cfg['proposals'] = str(self.get_dataset_cfg('val').get('proposals') or 'proposals/val.npz')
        dataloader_cfg = {
            'batch_size': 1,
            'num_workers': 2,
            'sampler': {'type': 'DefaultSampler', 'shuffle': False},
            'dataset': dataset_cfg,
        }
        metrics = _add_default_metrics(self._settings['val_evaluator'], config)
        for stage in ('val', 'test'):
            config[f'{stage}_dataloader'] = copy.deepcopy(dataloader_cfg)
            config[f'{stage}_evaluator'] = copy.deepcopy(metrics)
        config.custom_hooks = []
        return config

    def _get_box_counts(self) -> dict[str, int] | None:
        with suppress(*MALFORMED_SETTINGS_ERRORS, ValueError):
            return {name: int(self._settings['boxes_per_image'][name]) for name in ('most', 'usual')}
        return None

    def _get_tiles_cfg(self) -> dict[str, int] | None:
        with suppress(*MALFORMED_SETTINGS_ERRORS, ValueError):
            return {'enable': bool(self._settings['tiles']['enable']), 'size': int(self._settings['tiles']['size'])}
        return None

    def _restore_anchors(self, config: Config) -> None:
        """Repeat what `--image-size` and `auto_anchors` changed in training. Any other difference stays an error."""
        # `check_config` and `check_compatibility` report a size or a scale that is not a positive number.
        with suppress(*MALFORMED_SETTINGS_ERRORS, ValueError, ZeroDivisionError):
            trained_size = get_image_size(self._settings)
            config_size = get_image_size(config)
            if trained_size and config_size and trained_size != config_size:
                for key, value in compute_anchor_scales(config, trained_size / config_size).items():
                    if value == get_config_value(self._settings, key):
                        config.merge_from_dict({key: value})
        generator_key = 'model.rpn_head.anchor_generator'
        fitted_generator = get_config_value(self._settings, generator_key)
        if config.get('auto_anchors') and fitted_generator:
            check_model(fitted_generator, self.path)
            config.merge_from_dict({generator_key: fitted_generator})

    def _restore_image_size(self, config: Config) -> list[str]:
        """Give the resize transforms of `config` the arguments that they had in training. Return log messages."""
        if not self._settings.get('val_dataloader'):
            return []
        saved_transforms = list(get_resize_transforms(self._settings, 'val').values())
        messages = []
        for stage in ('val', 'test'):
            if not config.get(f'{stage}_dataloader'):
                continue
            transforms = get_resize_transforms(config, stage)
            if _list_class_names(transforms.values()) != _list_class_names(saved_transforms):
                raise InputError(
                    f'{self.path} does not fit this config: {stage}_dataloader must resize with {saved_transforms}.'
                )
            for (key, transform), saved_transform in zip(transforms.items(), saved_transforms, strict=True):
                difference = next(find_differences(transform, saved_transform, key), None)
                if difference is None:
                    continue
                saved_arguments = {name: value for name, value in saved_transform.items() if name != 'type'}
                check_pipeline(saved_arguments, self.path)
                transform_type = transform['type']
                transform.clear()
                transform.update(saved_arguments, type=transform_type)
                messages = [
                    f'{difference.key} is {difference.saved}, as in training. Only --cfg-options changes the size.'
                ]
        return messages


def _add_default_metrics(metrics: list[dict[str, Any]], config: Config) -> list[dict[str, Any]]:
    """Return the saved `metrics`, followed by those that apply to the model of `config` and are not among them."""
    metric_names = [] if get_type_name(config.model) == 'RPN' else ['CocoMetric']
    if config.model.get('rpn_head'):
        metric_names.append('ProposalRecall')
    elif get_guided_head_defaults(config):
        metric_names.append('KeptShare')
    saved_names = _list_class_names(metrics)
    return [*metrics, *({'type': f'ga_plugin.{name}'} for name in metric_names if name not in saved_names)]


def _list_class_names(component_cfgs: Iterable[dict[str, Any]]) -> list[str]:
    return [get_type_name(component_cfg).rpartition('.')[2] for component_cfg in component_cfgs]


def _format_value(value: Any) -> str:
    """A component's config is abbreviated to its type."""
    return repr(value.get('type', value) if isinstance(value, dict) else value)
