# Guided anchors on frozen MobileNetV4 features at 512 pixels.
_base_ = ['fast_plain.py', '../../_base_/preset_guidance.py']

model = _base_.pop('guidance')
auto_anchors = False
model.test_cfg.rpn.max_per_img = 150
