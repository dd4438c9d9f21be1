# One guided anchor at 10% of the cells, with the short-schedule settings of the compact guided RPN head.
_base_ = 'retinanet_r18_fpn.py'

model = dict(
    bbox_head=dict(
        type='ga_plugin.GuidedRetinaHead',
        quick_start=True,
        sample_spans=[0.4, 0.8, 1.0, 1.3],
        anchor_generator=dict(shape_std=0.5),
        bbox_coder=dict(target_stds=[0.2, 0.2, 0.4, 0.4]),
        loss_shape=dict(type='ga_plugin.ShapeLoss', loss_weight=4.0),
    ),
    train_cfg=dict(
        assigner=dict(type='ga_plugin.MaskedRPNAssigner', neg_iou_thr=0.5),
        positive_at_centers=True,
    ),
)
val_evaluator = test_evaluator = [dict(type='ga_plugin.CocoMetric'), dict(type='ga_plugin.KeptShare')]
