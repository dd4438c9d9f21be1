# ResNet-50 with our recipe. We have not trained this config, so its accuracy is unknown.
_base_ = ['faster-rcnn_r50_fpn_1x.py', '../_base_/guidance.py']

model = _base_.pop('guidance')
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
