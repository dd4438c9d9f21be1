# What the paper's method changes in a two-stage detector, with the settings of MMDetection's reference configs.
# They are the head's defaults. A config takes this with `model = _base_.pop('guidance')`.
guidance = dict(
    rpn_head=dict(_delete_=True, type='ga_plugin.GuidedAnchorHead', in_channels=256),
    roi_head=dict(bbox_head=dict(bbox_coder=dict(target_stds=[0.05, 0.05, 0.1, 0.1]))),
    train_cfg=dict(
        rpn=dict(assigner=dict(type='ga_plugin.MaskedRPNAssigner'), shape_at_centers=False, use_loc_mask=False),
        rpn_proposal=dict(max_per_img=300),
        rcnn=dict(assigner=dict(pos_iou_thr=0.6, neg_iou_thr=0.6, min_pos_iou=0.6), sampler=dict(num=256)),
    ),
    test_cfg=dict(rpn=dict(max_per_img=300), rcnn=dict(score_thr=0.001)),
)
