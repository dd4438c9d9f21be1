train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=8)  # `train` fits val_interval to the data
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=0.001, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
    clip_grad=dict(max_norm=35),
)
# CosineAnnealingLR has no `end`, so it lasts for max_epochs.
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, begin=0, end=100),
    dict(type='CosineAnnealingLR', eta_min=0, by_epoch=False, begin=0),
]
# The learning rate is for a batch size of 1, and scales with the square root of the total batch size.
auto_scale_lr = dict(enable=True, base_batch_size=1)
