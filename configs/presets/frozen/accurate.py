# Guided anchors on frozen DINOv2 features at 768 pixels.
_base_ = ['accurate_plain.py', '../../_base_/preset_guidance.py']

model = _base_.pop('guidance')
auto_anchors = False
