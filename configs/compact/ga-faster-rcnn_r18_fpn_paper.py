# The compact detector with the paper's method and settings. Only the head's width follows the narrower pyramid.
_base_ = ['faster-rcnn_r18_fpn.py', '../_base_/guidance_paper.py']

model = _base_.pop('guidance')
model.rpn_head.update(in_channels=64, feat_channels=64)
