# A learned shape at every cell. With learned shapes, our recipe also makes every center cell a positive.
_base_ = '../compact/ga-rpn_r18_fpn.py'

model = dict(rpn_head=dict(with_location=False, with_adaption=False))
