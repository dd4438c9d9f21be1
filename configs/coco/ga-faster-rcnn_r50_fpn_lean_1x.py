# The reference recipe with the lean head, which runs its wide layers only at the selected cells.
_base_ = 'ga-faster-rcnn_r50_fpn_1x.py'

model = dict(rpn_head=dict(stem='none'))
