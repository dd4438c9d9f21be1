"""The benchmark cases. Each yields comparisons, and the first entry of a comparison is its baseline."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from mmengine.utils.dl_utils import mmcv_full_available

from ga_plugin.benchmark.timing import StepFactory
from ga_plugin.benchmark.workloads import (
    MMDET_GUIDED_CONFIG,
    STRIDES,
    Workload,
    build_detector_factory,
    build_graph_factory,
    build_head_factory,
    build_roi_extractor_factory,
)

COCO_CONFIGS = {
    'plain': 'coco/faster-rcnn_r50_fpn_1x.py',
    'guided': 'coco/ga-faster-rcnn_r50_fpn_1x.py',
    'lean': 'coco/ga-faster-rcnn_r50_fpn_lean_1x.py',
}
COMPACT_CONFIGS = {'plain': 'compact/faster-rcnn_r18_fpn.py', 'guided': 'compact/ga-faster-rcnn_r18_fpn.py'}
# In pixels. Padding clips some proposals to zero area, as in real batches, which adds host syncs to the plain RPN.
BOTTOM_PADDING = 24
SMALL_IMAGE_SIZE = 512  # GARPNHead's memory grows with cells x boxes, so training is compared at this size


class Comparison(NamedTuple):
    """One table of the report."""

    title: str
    step_factories: dict[str, StepFactory]  # by row name


def compare_head_inference(workload: Workload) -> Iterator[Comparison]:
    """Compare the heads from pyramid to proposals, at the size of `workload`."""
    yield _compare_heads(workload, train=False)


def compare_head_training(workload: Workload) -> Iterator[Comparison]:
    """Compare the heads' forward and backward passes: alone, with proposals, and with 1,000 gt bboxes."""
    workload = _use_small_images(workload)
    yield _compare_heads(workload, train=True)
    yield _compare_heads(workload, train=True, with_proposals=True, with_references=False)
    yield _compare_heads(replace(workload, num_bboxes=1000), train=True)


def compare_bbox_counts(workload: Workload) -> Iterator[Comparison]:
    """Compare the guided heads' training steps with 100 to 10,000 gt bboxes per image."""
    for num_bboxes in (100, 1000, 3000, 10_000):
        comparison = _compare_heads(replace(workload, num_bboxes=num_bboxes), train=True, with_references=False)
        del comparison.step_factories['plain']  # its anchors x boxes tensors would take tens of gigabytes
        yield comparison


def compare_batch_sizes(workload: Workload) -> Iterator[Comparison]:
    """Compare the heads at batch sizes 1, 4 and 16."""
    for batch_size in (1, 4, 16):
        batch_workload = replace(workload, height=256, width=320, batch_size=batch_size)
        for train in (False, True):
            yield _compare_heads(batch_workload, train, with_proposals=train, with_references=False)


def compare_compact_heads(workload: Workload) -> Iterator[Comparison]:
    """Compare the heads of the compact configs at batch sizes 1 and 8."""
    for batch_size in (1, 8):
        batch_workload = replace(_use_small_images(workload), batch_size=batch_size, bottom_padding=BOTTOM_PADDING)
        for train in (False, True):
            task = 'training with proposals' if train else 'inference'
            step_factories = {
                name: build_head_factory(config_path, batch_workload, train, with_proposals=train)
                for name, config_path in COMPACT_CONFIGS.items()
            }
            if not train and workload.device.type == 'cuda':
                step_factories['guided, CUDA graph'] = build_graph_factory(COMPACT_CONFIGS['guided'], batch_workload)
            yield Comparison(f'compact head {task}, {batch_size}x{SMALL_IMAGE_SIZE}x{SMALL_IMAGE_SIZE}', step_factories)


def compare_detectors(workload: Workload) -> Iterator[Comparison]:
    """Compare complete detectors in inference and in training."""
    for train in (False, True):
        task = 'training' if train else 'inference'
        step_factories = {name: build_detector_factory(path, workload, train) for name, path in COCO_CONFIGS.items()}
        yield Comparison(f'detector {task}, {workload.height}x{workload.width}', step_factories)


def compare_roi_extractors(workload: Workload) -> Iterator[Comparison]:
    """Compare `ga_plugin.RoIExtractor` with torchvision's RoIAlign, at the compact and the COCO configs' sizes."""
    workloads_by_channels = {
        64: replace(_use_small_images(workload), num_bboxes=256),
        256: replace(workload, num_bboxes=1000),
    }
    for channels, roi_workload in workloads_by_channels.items():
        extractor_cfgs: dict[str, dict[str, Any]] = {
            'torchvision': {
                'type': 'SingleRoIExtractor',
                'roi_layer': {'type': 'RoIAlign', 'output_size': 7, 'sampling_ratio': 2, 'use_torchvision': True},
                'out_channels': channels,
                'featmap_strides': STRIDES[:4],
            },
            'ours': {'type': 'ga_plugin.RoIExtractor'},
        }
        shape = f'{channels}x{roi_workload.height}x{roi_workload.width}'
        for train in (False, True):
            task = 'forward and backward' if train else 'forward'
            step_factories = {
                name: build_roi_extractor_factory(extractor_cfg, channels, roi_workload, train)
                for name, extractor_cfg in extractor_cfgs.items()
            }
            yield Comparison(f'RoIAlign {task}, {roi_workload.num_bboxes:,} RoIs, {shape}', step_factories)


def _compare_heads(
    workload: Workload, train: bool, with_proposals: bool = False, with_references: bool = True
) -> Comparison:
    """`with_references` adds the plain head with a Winograd stem and, if mmcv is compiled, `GARPNHead`."""
    step_factories = {
        name: build_head_factory(config_path, workload, train, with_proposals)
        for name, config_path in COCO_CONFIGS.items()
    }
    if train:
        step_factories['guided, unmasked'] = build_head_factory(
            COCO_CONFIGS['guided'], replace(workload, use_loc_mask=False), train, with_proposals
        )
    if with_references:
        if mmcv_full_available():
            step_factories['GARPNHead'] = build_head_factory(MMDET_GUIDED_CONFIG, workload, train, with_proposals)
        step_factories['plain with our stem'] = build_head_factory(
            COCO_CONFIGS['plain'], workload, train, with_proposals, use_winograd=True
        )
    training_task = 'training with proposals' if with_proposals else 'training'
    task = f'{training_task}, {workload.num_bboxes:,} boxes' if train else 'inference'
    return Comparison(f'head {task}, {workload.batch_size}x{workload.height}x{workload.width}', step_factories)


def _use_small_images(workload: Workload) -> Workload:
    return replace(workload, height=SMALL_IMAGE_SIZE, width=SMALL_IMAGE_SIZE)


CASES: dict[str, Callable[[Workload], Iterator[Comparison]]] = {
    'inference': compare_head_inference,
    'training': compare_head_training,
    'crowds': compare_bbox_counts,
    'batches': compare_batch_sizes,
    'compact': compare_compact_heads,
    'detectors': compare_detectors,
    'roi-align': compare_roi_extractors,
}
