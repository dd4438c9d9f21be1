# Not trained on COCO. docs/reproduce.md gives the command and the expected AP.
_base_ = '../faster-rcnn_r50_fpn_1x.py'

model = dict(train_cfg=dict(rcnn=dict(assigner=dict(pos_iou_thr=0.6, neg_iou_thr=0.6, min_pos_iou=0.6))))
