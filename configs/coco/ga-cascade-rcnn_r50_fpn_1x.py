# The guided proposals allow positive IoUs of 0.6, 0.7 and 0.8.
_base_ = ['cascade-rcnn_r50_fpn_1x.py', '../_base_/guidance_paper.py']

model = _base_.pop('guidance')
del model.roi_head  # each stage keeps its target_stds
for stage, iou in zip(_base_.model.train_cfg.rcnn, (0.6, 0.7, 0.8), strict=True):
    stage.update(model.train_cfg.rcnn, assigner=dict(pos_iou_thr=iou, neg_iou_thr=iou, min_pos_iou=iou))
del model.train_cfg.rcnn, stage, iou
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
