_base_ = '../frozen/fast_plain.py'

model = dict(
    train_cfg=dict(
        rpn_proposal=dict(max_per_img=300),
        rcnn=dict(assigner=dict(pos_iou_thr=0.6, neg_iou_thr=0.6, min_pos_iou=0.6)),
    ),
    test_cfg=dict(rpn=dict(max_per_img=300)),
)
