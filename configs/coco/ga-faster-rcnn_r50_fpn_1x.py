# The reference recipe: guided proposals, 300 of them, and a positive IoU of 0.6 in the second stage.
_base_ = ['faster-rcnn_r50_fpn_1x.py', '../_base_/guidance_paper.py']

model = _base_.pop('guidance')
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
