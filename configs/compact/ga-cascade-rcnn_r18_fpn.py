# The guided proposals allow positive IoUs of 0.6, 0.7 and 0.8.
_base_ = ['cascade-rcnn_r18_fpn.py', '../_base_/guidance.py']

model = _base_.pop('guidance')
model.rpn_head.in_channels = 64
model.roi_head.type = 'ga_plugin.ProposalScoredCascadeRoIHead'
for stage, iou in zip(_base_.model.train_cfg.rcnn, (0.6, 0.7, 0.8), strict=True):
    stage.update(model.train_cfg.rcnn, assigner=dict(pos_iou_thr=iou, neg_iou_thr=iou, min_pos_iou=iou))
del model.train_cfg.rcnn, stage, iou
