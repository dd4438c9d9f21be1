# The default: guided anchors on a fine-tuned DINOv2 at 576 pixels.
_base_ = ['accurate_plain.py', '../_base_/preset_guidance.py']

model = _base_.pop('guidance')
auto_anchors = False
model.train_cfg.rpn.aligned_topk = 6
