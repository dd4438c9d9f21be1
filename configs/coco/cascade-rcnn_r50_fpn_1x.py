_base_ = ['faster-rcnn_r50_fpn_1x.py', '../_base_/cascade.py']

model = _base_.pop('cascade')
stage = _base_.model.train_cfg.rcnn
model.roi_head.bbox_head = [dict(_base_.model.roi_head.bbox_head, **head) for head in model.roi_head.bbox_head]
model.train_cfg.rcnn = [dict(stage, assigner=dict(stage.assigner, **ious)) for ious in model.train_cfg.rcnn]
del stage

# MMDetection's Cascade R-CNN also differs from its Faster R-CNN in the RPN settings.
model.rpn_head = dict(loss_bbox=dict(type='SmoothL1Loss', beta=1 / 9))
model.train_cfg.update(rpn=dict(allowed_border=0), rpn_proposal=dict(max_per_img=2000))
