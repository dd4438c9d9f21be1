# The presets' fine-tuning recipe: batches of augmented pixels pass through the backbone, and the weights are averaged.
_base_ = 'preset.py'

model = dict(
    backbone=dict(frozen=False),
    train_cfg=dict(augment=dict(prob=1.0, max_zoom=1.6, crop=0.75, mosaic_prob=0.5, color_jitter=0.3)),
)
# The average spans about 1 / momentum iterations, and fewer during the first few times gamma.
default_hooks = dict(
    ema=dict(type='EMAHook', ema_type='ExpMomentumEMA', momentum=0.015, gamma=50, update_buffers=True),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, begin=0, end=100),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.05, by_epoch=False, begin=0),
]
