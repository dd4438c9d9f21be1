# The one-stage baseline for small datasets and CPUs: nine sliding-window anchors per cell.
_base_ = [
    '../_base_/retinanet.py',
    '../_base_/compact_data.py',
    '../_base_/schedule_compact.py',
    '../_base_/runtime.py',
]

norm = dict(type='GN', num_groups=8)
model = dict(
    backbone=dict(depth=18, frozen_stages=2, init_cfg=dict(repo='timm/resnet18.tv_in1k')),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64, norm_cfg=norm),
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        stacked_convs=2,
        norm_cfg=norm,
        reg_decoded_bbox=True,
        loss_bbox=dict(type='GIoULoss', loss_weight=2.0),
    ),
    test_cfg=dict(score_thr=0.01),
)
custom_hooks = [dict(type='ga_plugin.FiniteLossHook')]
val_evaluator = test_evaluator = [dict(type='ga_plugin.CocoMetric')]
