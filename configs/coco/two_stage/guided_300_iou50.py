# Not trained on COCO. docs/reproduce.md gives the command and the expected AP.
_base_ = '../ga-faster-rcnn_r50_fpn_1x.py'

model = dict(train_cfg=dict(rcnn=dict(assigner=dict(pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0.5))))
