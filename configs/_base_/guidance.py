# Our recipe's overrides for a two-stage detector. docs/method.md gives the reason for each value.
# A config applies them with `model = _base_.pop('guidance')`, and sets in_channels to match its neck.
guidance = dict(
    rpn_head=dict(
        _delete_=True,
        type='ga_plugin.GuidedAnchorHead',
        in_channels=256,
        stem='none',
        quick_start=True,
        sample_spans=[0.4, 0.8, 1.0, 1.3],
        dilation=3,  # used only with with_adaption=False
        score_with_location=True,
        anchor_generator=dict(type='ga_plugin.AnchorGenerator', shape_std=0.5),
        bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.2, 0.2, 0.4, 0.4]),
        loss_shape=dict(type='ga_plugin.ShapeLoss', loss_weight=4.0),
        loss_cls=dict(type='QualityFocalLoss', beta=0.0),
        loss_bbox=dict(type='GIoULoss', loss_weight=8.0),
    ),
    roi_head=dict(type='ga_plugin.ProposalScoredRoIHead'),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type='ga_plugin.MaskedRPNAssigner', pos_iou_thr=0.5),
            positive_at_centers=True,
            balance_shapes=True,
        ),
        rpn_proposal=dict(max_per_img=300, nms=dict(iou_threshold=0.8)),
        rcnn=dict(assigner=dict(pos_iou_thr=0.6, neg_iou_thr=0.6, min_pos_iou=0.6), sampler=dict(num=256)),
    ),
    test_cfg=dict(rpn=dict(max_per_img=300, nms=dict(iou_threshold=0.8)), rcnn=dict(score_thr=0.001)),
)
