"""The two-line config of docs/mmdetection.md, on one of MMDetection's own bases."""

from pathlib import Path

from tests.cli.commands import SMALL_IMAGE_OPTIONS, read_metrics, run_cli

CONFIG = """
_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['ga_plugin'])
model = dict(
    backbone=dict(depth=18, base_channels=8, stem_channels=8),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=16),
    rpn_head=dict(_delete_=True, type='ga_plugin.GuidedAnchorHead', in_channels=16, feat_channels=16),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=16), bbox_head=dict(in_channels=16, fc_out_channels=16)),
)
"""


def test_it_reports_proposal_recall_and_the_stage_of_each_miss(shapes):
    Path('drop_in.py').write_text(CONFIG)
    flags = ['--data', shapes, '--work-dir', 'run', '--max-iters', 1, '--cfg-options', *SMALL_IMAGE_OPTIONS]
    assert run_cli('train', 'drop_in.py', *flags) == 0
    assert run_cli('test', 'run', '--work-dir', 'tested') == 0
    for metrics in map(read_metrics, ('run', 'tested')):
        assert 0 <= metrics['proposal/AR@300'] <= 1
        assert metrics['missed/no_candidate'] == 0
        assert sum(metrics[f'missed/no_{step}'] for step in ('kept_cell', 'fitting_anchor', 'proposal')) > 0


def test_it_reports_proposal_recall_on_the_dataset_of_the_config(shapes):
    dataset_cfg = f"data_root='{shapes}/', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)"
    Path('drop_in.py').write_text(f"""{CONFIG}
CLASSES = ('rectangle', 'ellipse', 'triangle')
model['roi_head']['bbox_head']['num_classes'] = 3
train_dataloader = dict(dataset=dict(ann_file='train.json', {dataset_cfg}))
val_dataloader = dict(dataset=dict(ann_file='val.json', {dataset_cfg}))
val_evaluator = dict(ann_file='{shapes}/val.json')
""")
    assert (
        run_cli('train', 'drop_in.py', '--work-dir', 'run', '--max-iters', 1, '--cfg-options', *SMALL_IMAGE_OPTIONS)
        == 0
    )
    assert {'proposal/AR@300', 'coco/bbox_mAP'} <= read_metrics('run').keys()
