# Cascade R-CNN has three second stages, with increasing pos_iou_thr and decreasing target_stds.
# Each entry of the two lists holds that stage's overrides of the base detector's second stage.
cascade = dict(
    type='CascadeRCNN',
    roi_head=dict(
        type='CascadeRoIHead',
        num_stages=3,
        stage_loss_weights=[1, 0.5, 0.25],
        bbox_head=[
            dict(
                reg_class_agnostic=True,
                bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[shift, shift, stretch, stretch]),
                loss_bbox=dict(type='SmoothL1Loss', beta=1.0, loss_weight=1.0),
            )
            for shift, stretch in ((0.1, 0.2), (0.05, 0.1), (0.033, 0.067))
        ],
    ),
    train_cfg=dict(rcnn=[dict(pos_iou_thr=iou, neg_iou_thr=iou, min_pos_iou=iou) for iou in (0.5, 0.6, 0.7)]),
)
