# The first stage alone, evaluated by proposal recall.
_base_ = ['rpn_r18_fpn.py', '../_base_/guidance.py']

model = _base_.pop('guidance')
model.rpn_head.in_channels = 64
model.roi_head = model.train_cfg.rcnn = model.test_cfg.rcnn = None
model.test_cfg.rpn.max_per_img = 1000
