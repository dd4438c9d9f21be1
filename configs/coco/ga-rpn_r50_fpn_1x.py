# The first stage alone, evaluated by proposal recall.
_base_ = ['rpn_r50_fpn_1x.py', '../_base_/guidance_paper.py']

model = _base_.pop('guidance')
model.roi_head = model.train_cfg.rcnn = model.test_cfg.rcnn = None
model.test_cfg.rpn.max_per_img = 1000
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
