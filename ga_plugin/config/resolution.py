"""Resolve a command's options into a config: load → data → overrides → schedule → validate.

The overrides are also validated as soon as they are applied, so that an invalid one fails before a dataset is built.
Nothing changes a config after its last validation.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mmengine.config import Config

from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.config.anchor_search import apply_auto_anchors
from ga_plugin.config.continuation import ACCURATE_PRESET, build_continuation_config
from ga_plugin.config.data import set_evaluation_data, set_proposal_files, set_training_data
from ga_plugin.config.dataset_summary import DatasetSummary, summarize_datasets
from ga_plugin.config.evaluation_split import find_manifest, select_evaluation_splits
from ga_plugin.config.evaluators import add_proposal_recall, set_result_file
from ga_plugin.config.image_size import set_image_size
from ga_plugin.config.intensity import apply_fitted_intensity_range, set_intensity_range
from ga_plugin.config.limits import adjust_detection_limits, count_boxes_per_image
from ga_plugin.config.loading import load_config
from ga_plugin.config.options import Options, apply_flags
from ga_plugin.config.overrides import Overrides, apply_overrides, check_overrides_unchanged
from ga_plugin.config.replacements import replace_unsafe_components
from ga_plugin.config.resume import find_resume_checkpoint, restore_data_settings
from ga_plugin.config.schedule import fit_schedule, fit_val_interval
from ga_plugin.config.split_alignment import align_splits
from ga_plugin.config.stored_split import read_manifest
from ga_plugin.config.tiles import apply_tiling, set_default_tile_size, tile_training_set
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.config.two_stage import get_two_stage_overrides
from ga_plugin.config.validation import check_anchor_scales, check_config, check_iou_thresholds
from ga_plugin.datasets.reader import AnnotationReader
from ga_plugin.datasets.records import pause_garbage_collection
from ga_plugin.datasets.splits.manifest import SplitManifest
from ga_plugin.datasets.splits.split import Split
from ga_plugin.engine.runner import init_distributed
from ga_plugin.errors import InputError
from ga_plugin.utils.config_tree import get_config_value
from ga_plugin.utils.devices import select_device


@dataclass(frozen=True)
class ResolvedConfig:
    """A validated config, and the other results of resolving it."""

    config: Config
    log_messages: list[str]  # for the log, which is not open yet
    data: DatasetSummary | None = None  # the datasets, if they are built already
    resume_checkpoint: Path | None = None  # not part of `config`, which is saved and fingerprinted

    def build_runner_config(self) -> Config:
        """Return a copy of `config` for a training runner, which reads `resume_checkpoint` from two of its keys."""
        config = copy.deepcopy(self.config)
        config.resume = self.resume_checkpoint is not None
        if self.resume_checkpoint:
            config.load_from = str(self.resume_checkpoint)
        return config


@pause_garbage_collection()
def resolve_training_config(config_name: str | Path | None, options: Options) -> ResolvedConfig:
    """Resolve a config for training, and build its datasets.

    `config_name` is a config file or a packaged config. None continues the model in `options.load_from`, or else
    selects the accurate preset.
    """
    messages: list[str] = []
    reader = AnnotationReader(messages.append)

    # Load, data and overrides.
    config, overrides = load_config_with_options(config_name, options, reader)
    replace_unsafe_components(config)
    resume_checkpoint = find_resume_checkpoint(config, options.resume)
    if resume_checkpoint:
        resumed_model = TrainedModel(resume_checkpoint)
        previous_manifest = read_manifest(resumed_model.checkpoint)
        messages += restore_data_settings(config, resumed_model, reader)
    else:
        previous_manifest = _find_initial_manifest(config, reader)
        align_splits(config, previous_manifest, reader)

    # The schedule, and the other settings that depend on the training set. Each step respects the overrides.
    _init_distributed(config)
    data = summarize_datasets(config, reader, previous_manifest)
    keeps_intensity_range = config_name is None and get_intensity_range(config)  # that of the continued model
    if not (resume_checkpoint or keeps_intensity_range):
        messages += apply_fitted_intensity_range(config, data, overrides)
    messages += set_default_tile_size(config, data.records)
    config.boxes_per_image = count_boxes_per_image(data.records)
    messages += adjust_detection_limits(config, overrides)
    messages += apply_auto_anchors(config, data.training_set, overrides)
    num_images = len(data.training_set)
    has_val_interval = 'val_interval' in config.train_cfg
    messages += fit_schedule(
        config, num_images, epochs=options.epochs, max_iters=options.max_iters, overrides=overrides
    )
    if not has_val_interval:
        num_val_images = len(data.validation_set or ())
        messages += fit_val_interval(config, num_images, num_val_images, options.selects_best_model)

    # Validate.
    check_config(config)
    if not resume_checkpoint:
        check_new_run(config)
    return ResolvedConfig(config, messages, replace(data, records=[]), resume_checkpoint)


def load_config_with_options(
    config_name: str | Path | None, options: Options, reader: AnnotationReader
) -> tuple[Config, Overrides]:
    """Run the steps of training that build no dataset: load, data and overrides.

    Returns:
        The config, and the values that the user set, by dotted key.
    """
    if config_name is None and options.load_from:
        config = build_continuation_config(TrainedModel(options.load_from))
    else:
        config = load_config(config_name or ACCURATE_PRESET)
    if options.data:
        set_training_data(config, options.data, reader)
    overrides = _apply_options(config, options)
    tile_training_set(config)
    return config, overrides


def resolve_inference_config(
    model: TrainedModel,
    options: Options,
    evaluates: bool = False,
    results_file: Path | None = None,
    proposals_file: Path | None = None,
    splits: Sequence[Split] = (),
) -> ResolvedConfig:
    """Resolve the config of a trained model. The classes are always the model's.

    Args:
        model: The model and its stored settings.
        options: The command's flags.
        evaluates: Also configure the evaluation data, and the weights that a runner loads.
        results_file: The value of `--out`.
        proposals_file: The value of `--save-proposals`.
        splits: The images to evaluate, instead of those that `options` selects.
    """
    # Load and data.
    config, messages = model.build_config()
    if evaluates:
        splits = splits or select_evaluation_splits(model, options.data, options.split, messages.append)
        if splits:
            set_evaluation_data(config, splits, model.classes, skip_unknown_classes=True)

    # Overrides, and the settings that respect them.
    overrides = _apply_options(config, options)
    messages += adjust_detection_limits(config, overrides)
    if evaluates:
        config.resume = False
        config.load_from = str(model.path)
    if results_file:
        set_result_file(config, 'ga_plugin.CocoMetric', results_file, '--out')
    if proposals_file:
        set_result_file(config, 'ga_plugin.ProposalRecall', proposals_file, '--save-proposals')

    # Validate.
    check_config(config)
    model.check_compatibility(config, overrides)
    _init_distributed(config)
    return ResolvedConfig(config, messages)


def check_new_run(config: Config) -> None:
    """Raise `InputError` for the settings that are accepted only in a stored run, or a missing `load_from` file."""
    check_anchor_scales(config)
    check_iou_thresholds(config)
    load_from = config.get('load_from')
    if load_from and '://' not in load_from and not Path(load_from).is_file():
        raise InputError(f"There is no checkpoint '{load_from}' to start from. Name one with --load-from.")


def _find_initial_manifest(config: Config, reader: AnnotationReader) -> SplitManifest | None:
    """Return the manifest of the model in `config.load_from`. `check_new_run` reports a missing file."""
    load_from = config.get('load_from')
    return find_manifest(TrainedModel(load_from), reader) if load_from and Path(load_from).is_file() else None


def _apply_options(config: Config, options: Options) -> Overrides:
    """Apply and validate `--cfg-options` and the flags. Return the values that the user set, by dotted key."""
    set_proposal_files(config, options.proposals)
    overrides = apply_overrides(config, options.cfg_options)
    two_stage_overrides = get_two_stage_overrides(config, options.num_proposals, options.pos_iou_thr)
    for key, value in two_stage_overrides.items():
        config.merge_from_dict({key: value})
    apply_flags(config, options)
    if options.image_size is not None:
        set_image_size(config, options.image_size)
    set_intensity_range(config, get_intensity_range(config))
    check_overrides_unchanged(config, overrides)
    add_proposal_recall(config)
    check_config(config)
    apply_tiling(config, options)  # The default tile size comes from the validated Resize scale.
    return overrides | two_stage_overrides


def _init_distributed(config: Config) -> None:
    init_distributed(config.launcher, get_config_value(config, 'env_cfg.dist_cfg') or {}, select_device(config.device))
