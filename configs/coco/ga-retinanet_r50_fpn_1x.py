# The reference recipe.
_base_ = 'retinanet_r50_fpn_1x.py'

model = dict(
    bbox_head=dict(
        type='ga_plugin.GuidedRetinaHead',
        loss_bbox=dict(type='SmoothL1Loss', beta=0.04),
    ),
    train_cfg=dict(
        assigner=dict(type='ga_plugin.MaskedRPNAssigner', neg_iou_thr=0.5),
        shape_at_centers=False,
    ),
)
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
val_evaluator = test_evaluator = [dict(type='ga_plugin.CocoMetric'), dict(type='ga_plugin.KeptShare')]
