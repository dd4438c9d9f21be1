# Our recipe for the presets, whose pyramid starts at stride 8 and which have their own second stage.
_base_ = 'guidance.py'

guidance = dict(
    rpn_head=dict(feat_channels=128, anchor_generator=dict(strides=[8, 16, 32, 64], octave_base_scale=4)),
)
del _base_.guidance.rpn_head.in_channels, _base_.guidance.roi_head, _base_.guidance.train_cfg.rcnn.sampler
del _base_.guidance.test_cfg.rcnn
