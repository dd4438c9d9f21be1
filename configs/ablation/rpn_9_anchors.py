_base_ = '../compact/rpn_r18_fpn.py'

model = dict(rpn_head=dict(anchor_generator=dict(scales=None, octave_base_scale=8, scales_per_octave=3)))
