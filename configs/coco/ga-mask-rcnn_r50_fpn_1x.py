_base_ = ['mask-rcnn_r50_fpn_1x.py', '../_base_/guidance_paper.py']

model = _base_.pop('guidance')
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
