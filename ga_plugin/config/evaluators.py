"""Give a config our metrics. MMDetection's CocoMetric reads its own annotation file and matches classes by index."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ga_plugin.checkpoint.saved_settings import DEFAULT_META_KEYS
from ga_plugin.errors import InputError
from ga_plugin.evaluation.proposal_metrics import PROPOSAL_COUNTS
from ga_plugin.utils.config_tree import add_hook, get_type_name, iter_nested_dicts
from ga_plugin.utils.output_paths import OutputType

# Besides `type` and `metric`, these only locate the annotation file or affect speed.
DROPPED_OPTIONS = ('type', 'metric', 'ann_file', 'backend_args', 'file_client_args', 'sort_categories', 'use_mp_eval')
BASE_METRIC_OPTIONS = ('prefix', 'collect_device')
# These components measure the first stage in one eager forward pass over a whole image.
PROPOSAL_COMPONENTS = ('ga_plugin.ProposalRecall', 'ga_plugin.KeptShare', 'ga_plugin.ProposalHook')
OUTPUT_TYPES = {'ga_plugin.CocoMetric': OutputType.COCO_RESULTS, 'ga_plugin.ProposalRecall': OutputType.PROPOSALS}


def get_result_files(evaluator_cfg: Any) -> list[tuple[Path, OutputType]]:
    """Return the path and the type of each file that our metrics in `evaluator_cfg` will write."""
    return [
        (Path(metric['out_file']), OUTPUT_TYPES[get_type_name(metric)])
        for metric in iter_nested_dicts(evaluator_cfg)
        if get_type_name(metric) in OUTPUT_TYPES and metric.get('out_file')
    ]


def set_result_file(config: Config, metric_type: str, path: Path, flag: str) -> None:
    """Make the first `metric_type` in `config.test_evaluator` write to `path`, which is the value of `flag`."""
    for metric in iter_nested_dicts(config.test_evaluator):
        if get_type_name(metric) == metric_type:
            metric['out_file'] = str(path)
            return
    raise InputError(f"{flag} needs a config whose test_evaluator has a '{metric_type}'.")


def pack_instances(config: Config, stage: str) -> None:
    """Make the pipelines of `stage`, 'val' or 'test', pass each image's annotations to our metrics."""
    for dataset_cfg in iter_nested_dicts(config[f'{stage}_dataloader']):
        if dataset_cfg.get('pipeline'):
            pack_cfg = dataset_cfg['pipeline'][-1]
            pack_cfg['meta_keys'] = tuple(dict.fromkeys([*pack_cfg.get('meta_keys', DEFAULT_META_KEYS), 'instances']))


def add_proposal_recall(config: Config) -> None:
    """Add `ga_plugin.ProposalRecall` to a config with an RPN that has only MMDetection's `CocoMetric` for boxes."""
    if get_type_name(config.get('model', {}).get('rpn_head')) not in ('RPNHead', 'ga_plugin.GuidedAnchorHead'):
        return
    for stage, loop_type in (('val', 'ValLoop'), ('test', 'TestLoop')):
        metric_cfg = config.get(f'{stage}_evaluator')
        if not isinstance(metric_cfg, dict) or get_type_name(metric_cfg) != 'CocoMetric':
            continue
        reports_ap_only = 'proposal' not in str(metric_cfg.get('metric')) and not metric_cfg.get('format_only')
        if reports_ap_only and get_type_name(config.get(f'{stage}_cfg')) in (loop_type, ''):
            config[f'{stage}_evaluator'] = [metric_cfg, {'type': 'ga_plugin.ProposalRecall'}]
            pack_instances(config, stage)
            add_hook(config, 'ga_plugin.ProposalHook')


def remove_proposal_metrics(config: Config) -> None:
    """Remove `PROPOSAL_COMPONENTS` from `config`."""
    for key in ('val_evaluator', 'test_evaluator', 'custom_hooks'):
        if config.get(key):
            components = config[key] if isinstance(config[key], list) else [config[key]]
            config[key] = [component for component in components if get_type_name(component) not in PROPOSAL_COMPONENTS]


def replace_coco_metrics(config: Config, stage: str) -> None:
    """Replace each of MMDetection's `CocoMetric` in the evaluator of `stage`, 'val' or 'test'."""
    key = f'{stage}_evaluator'
    metrics = config[key] if isinstance(config[key], list) else [config[key]]
    config[key] = [replacement for metric in metrics for replacement in _convert_metric(metric, key)]
    if any(get_type_name(metric) == 'ga_plugin.ProposalRecall' for metric in config[key]):
        add_hook(config, 'ga_plugin.ProposalHook')


def _convert_metric(metric: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the configs of the equivalent metrics. An option that none of them supports raises `InputError`."""
    if get_type_name(metric) != 'CocoMetric':
        return [metric]
    metric_names = metric.get('metric', 'bbox')
    if isinstance(metric_names, str):
        metric_names = [metric_names]
    has_recall = any(name.startswith('proposal') for name in metric_names)
    has_precision = any(not name.startswith('proposal') for name in metric_names)
    options = {name: value for name, value in metric.items() if value and name not in DROPPED_OPTIONS}
    if tuple(options.get('proposal_nums', ())) == PROPOSAL_COUNTS:
        del options['proposal_nums']
    base_options = {name: options.pop(name) for name in BASE_METRIC_OPTIONS if name in options}

    metrics = []
    if has_precision:
        coco_metric = {'type': 'ga_plugin.CocoMetric', **base_options}
        coco_metric |= {name: options.pop(name) for name in ('classwise', 'iou_thrs') if name in options}
        if 'outfile_prefix' in options:
            coco_metric['out_file'] = f'{options.pop("outfile_prefix")}.bbox.json'
        if 'proposal_nums' in options and not has_recall:
            coco_metric['max_dets'] = max(options.pop('proposal_nums'))
        metrics.append(coco_metric)
    if has_recall:
        metrics.append({'type': 'ga_plugin.ProposalRecall', **base_options})
    if options:
        name, value = next(iter(options.items()))
        raise InputError(f'--data uses the metrics of ga-plugin, which do not support {key}.{name}={value!r}.')
    return metrics
