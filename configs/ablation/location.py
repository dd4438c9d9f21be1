# The plain RPN's three anchors, at the cells that the location branch selects.
_base_ = '../compact/ga-rpn_r18_fpn.py'

model = dict(rpn_head=dict(with_shape=False, anchor_generator=dict(scales=[8])))
