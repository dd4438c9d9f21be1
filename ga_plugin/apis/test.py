"""Evaluate a trained model."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.dist import barrier

from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.checkpoint.state_dict_checks import check_classes, check_state_dict
from ga_plugin.checkpoint.work_dir import METRICS_FILENAME, REPORT_FILENAME, is_work_dir
from ga_plugin.config.building import convert_build_errors, use_default_scope
from ga_plugin.config.evaluators import get_result_files
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import resolve_inference_config
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.splits.split import Split
from ga_plugin.engine.hooks.run_results_hook import collect_metrics, write_metrics
from ga_plugin.engine.process_state import preserve_process_state
from ga_plugin.engine.progress import show_progress
from ga_plugin.engine.runner import Runner
from ga_plugin.evaluation.coco_metric import get_error_analysis
from ga_plugin.evaluation.error_analysis import ErrorAnalysis
from ga_plugin.models.detectors.submodules import unwrap_model
from ga_plugin.utils.config_tree import get_config_value, get_type_name, iter_nested_dicts
from ga_plugin.utils.logging import capture_warnings, log_info
from ga_plugin.utils.output_paths import OutputType, check_output_paths, check_suffix
from ga_plugin.visualization.comparison_hook import ComparisonHook
from ga_plugin.visualization.report import write_report


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`."""

    metrics: dict[str, float]  # the content of metrics.json
    error_analysis: ErrorAnalysis | None  # None for a model that outputs only proposals
    metrics_file: Path
    report_file: Path


@preserve_process_state()
@capture_warnings()
def evaluate(
    model: TrainedModel,
    options: Options,
    show_dir: Path | None = None,
    results_file: Path | None = None,
    proposals_file: Path | None = None,
    splits: Sequence[Split] = (),
) -> Evaluation:
    """Evaluate `model`, and write its metrics and its report. Every output path is checked first.

    Args:
        model: The trained model.
        options: The command's flags.
        show_dir: The directory for images that compare the gt boxes with the detections.
        results_file: The .json file for the detections, in COCO's results format.
        proposals_file: The .npz file for the first stage's proposals.
        splits: The images to evaluate, instead of those that `options` selects.
    """
    check_suffix(results_file, '--out', '.json')
    check_suffix(proposals_file, '--save-proposals', '.npz')
    resolved = resolve_inference_config(
        model, options, evaluates=True, results_file=results_file, proposals_file=proposals_file, splits=splits
    )
    config = resolved.config

    with convert_build_errors(config):
        runner = Runner.from_cfg(config)
        dataset = runner.test_dataloader.dataset
    for message in resolved.log_messages:
        log_info(message)
    check_classes(dataset.metainfo.get('classes'), model.checkpoint, model.path)
    check_state_dict(unwrap_model(runner.model), model.checkpoint, model.path)
    model.load_onnx_model(unwrap_model(runner.model))

    # In the directory of a training run, metrics.json belongs to that run.
    metrics_file = Path(runner.log_dir if is_work_dir(Path(runner.work_dir)) else runner.work_dir, METRICS_FILENAME)
    report_file = metrics_file.with_name(REPORT_FILENAME)
    image_paths = [Path(dataset.get_data_info(index)['img_path']) for index in range(len(dataset))]
    outputs = [
        (metrics_file, OutputType.METRICS),
        (report_file, OutputType.REPORT),
        *get_result_files(config.test_evaluator),
    ]
    if show_dir:
        classes = dataset.metainfo['classes']
        if get_type_name(config.model) == 'RPN':
            classes = ['object'] * len(classes)
        score_thr = get_config_value(config, 'default_hooks.visualization.score_thr')
        if score_thr is None:
            score_thr = model.score_thr
        drawing = ComparisonHook(image_paths, show_dir, classes, score_thr)
        runner.register_hook(drawing)
        outputs += [(path, OutputType.IMAGE) for path in drawing.output_paths.values()]
    check_output_paths(outputs, [*model.files, *image_paths, *_list_data_files(config.test_dataloader)])
    barrier()  # No process may write while another one checks the paths.

    with closing(runner), use_default_scope(config), show_progress(runner):
        metrics = collect_metrics(runner.test_checkpoint(model.checkpoint), runner.test_loop)
    write_metrics(metrics_file, metrics)
    title = '/'.join(model.path.parts[-2:])
    error_analysis = get_error_analysis(runner.test_loop)
    write_report(report_file, title, metrics, error_analysis, intensity_range=get_intensity_range(config))
    return Evaluation(metrics, error_analysis, metrics_file, report_file)


def _list_data_files(dataloader_cfg: Any) -> list[Path]:
    datasets = [dataset for dataset in iter_nested_dicts(dataloader_cfg) if 'ann_file' in dataset]
    annotation_files = [Path(dataset.get('data_root') or '', dataset['ann_file']) for dataset in datasets]
    return annotation_files + [Path(dataset['proposals']) for dataset in datasets if dataset.get('proposals')]
