# Learned locations and shapes, without feature adaption. As in shape.py, center cells are also positives.
_base_ = '../compact/ga-rpn_r18_fpn.py'

model = dict(rpn_head=dict(with_adaption=False))
