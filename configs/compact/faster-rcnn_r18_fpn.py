# The baseline for small datasets and CPUs: 1,000 sliding-window proposals and a positive IoU of 0.5.
_base_ = [
    '../_base_/faster-rcnn.py',
    '../_base_/compact_data.py',
    '../_base_/schedule_compact.py',
    '../_base_/runtime.py',
]

model = dict(
    backbone=dict(depth=18, frozen_stages=2, init_cfg=dict(repo='timm/resnet18.tv_in1k')),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64, norm_cfg=dict(type='GN', num_groups=8)),
    rpn_head=dict(
        in_channels=64,
        feat_channels=64,
        init_cfg=dict(type='Normal', layer='Conv2d', std=0.01, override=dict(type='Kaiming', name='rpn_conv')),
        loss_bbox=dict(loss_weight=4.0),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(_delete_=True, type='ga_plugin.RoIExtractor', featmap_strides=[4, 8, 16, 32]),
        bbox_head=dict(in_channels=64, fc_out_channels=512, loss_cls=dict(loss_weight=2.0)),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=256))),
    test_cfg=dict(rcnn=dict(score_thr=0.001)),
)
