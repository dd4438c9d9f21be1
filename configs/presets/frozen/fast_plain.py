# The baseline of fast.py: a plain RPN with fitted anchors, 1,000 proposals and a positive IoU of 0.5.
_base_ = '../../_base_/preset.py'

model = dict(
    backbone=dict(model_name='mobilenetv4_conv_small.e2400_r224_in1k'),
    neck=dict(out_channels=64),
    roi_head=dict(fc_out_channels=256, edge_channels=32),
    train_cfg=dict(augment=dict(prob=0.3), rcnn=dict(sampler=dict(num=64))),
    test_cfg=dict(rcnn=dict(refine_thr=0.05)),
)
train_cfg = dict(max_epochs=8)
optim_wrapper = dict(optimizer=dict(lr=0.0015))
train_dataloader = dict(num_workers=0)  # on 2 cores, a worker makes each iteration 25% slower
