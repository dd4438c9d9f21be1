# The compact baseline with its anchor scale and ratios fitted to the training boxes. This needs `ga-plugin train`.
_base_ = '../compact/faster-rcnn_r18_fpn.py'

auto_anchors = True
