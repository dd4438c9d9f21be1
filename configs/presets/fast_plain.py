# The fast preset's baseline: a plain RPN with fitted anchors, 1,000 proposals and a positive IoU of 0.5.
_base_ = '../_base_/preset_fine_tuning.py'

model = dict(
    backbone=dict(model_name='mobilenetv4_conv_small.e2400_r224_in1k', norm_eval=False),
    neck=dict(out_channels=64),
    roi_head=dict(fc_out_channels=256, edge_channels=32),
    train_cfg=dict(rcnn=dict(sampler=dict(num=64))),
    test_cfg=dict(rcnn=dict(refine_thr=0.05)),
)
train_cfg = dict(max_epochs=32)
train_dataloader = dict(batch_size=8)
auto_scale_lr = dict(base_batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=0.002), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3))))
