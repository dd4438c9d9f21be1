_base_ = ['faster-rcnn_r18_fpn.py', '../_base_/cascade.py']

model = _base_.pop('cascade')
stage = _base_.model.train_cfg.rcnn
model.roi_head.bbox_head = [dict(_base_.model.roi_head.bbox_head, **head) for head in model.roi_head.bbox_head]
model.train_cfg.rcnn = [dict(stage, assigner=dict(stage.assigner, **ious)) for ious in model.train_cfg.rcnn]
del stage
