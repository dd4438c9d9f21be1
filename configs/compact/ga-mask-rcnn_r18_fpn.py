_base_ = ['mask-rcnn_r18_fpn.py', '../_base_/guidance.py']

model = _base_.pop('guidance')
model.rpn_head.in_channels = 64
