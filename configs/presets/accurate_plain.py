# The accurate preset's baseline: a plain RPN with fitted anchors, 1,000 proposals and a positive IoU of 0.5.
_base_ = '../_base_/preset_fine_tuning.py'

model = dict(
    backbone=dict(model_name='vit_small_patch14_reg4_dinov2.lvd142m', frozen_fraction=0.5),
    train_cfg=dict(augment=dict(crop=0.66)),
)
train_cfg = dict(max_epochs=10)
train_dataloader = dict(batch_size=2)
auto_scale_lr = dict(base_batch_size=2)
optim_wrapper = dict(optimizer=dict(lr=0.0007), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.05))))

_base_.train_dataloader.dataset.pipeline[2].scale = (576, 576)
_base_.val_dataloader.dataset.pipeline[1].scale = (576, 576)
_base_.test_dataloader.dataset.pipeline[1].scale = (576, 576)
