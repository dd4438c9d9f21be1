# Our head's width, losses and NMS with the plain RPN's three anchors at every cell.
_base_ = 'location.py'

model = dict(rpn_head=dict(with_location=False))
