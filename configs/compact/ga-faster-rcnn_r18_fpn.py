# Guided Anchoring for small datasets and CPUs, with our recipe.
_base_ = ['faster-rcnn_r18_fpn.py', '../_base_/guidance.py']

model = _base_.pop('guidance')
model.rpn_head.in_channels = 64
