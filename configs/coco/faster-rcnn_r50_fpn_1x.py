_base_ = ['../_base_/faster-rcnn.py', '../_base_/coco.py', '../_base_/schedule_1x.py', '../_base_/runtime.py']

# The same FPN outputs, faster on a CPU.
model = dict(neck=dict(conv_cfg=dict(type='ga_plugin.WinogradConv2d')))
