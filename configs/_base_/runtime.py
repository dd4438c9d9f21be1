custom_imports = dict(imports=['ga_plugin'])
default_scope = 'mmdet'

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    checkpoint=dict(type='ga_plugin.CheckpointHook', interval=1, max_keep_ckpts=2),
    visualization=dict(type='DetVisualizationHook'),
)
custom_hooks = [dict(type='ga_plugin.ProposalHook'), dict(type='ga_plugin.FiniteLossHook')]
visualizer = dict(type='DetLocalVisualizer', name='visualizer', vis_backends=[dict(type='LocalVisBackend')])
log_processor = dict(
    type='LogProcessor', window_size=50, by_epoch=True, mean_pattern='.*(loss|time|grad_norm|^kept|covered).*'
)
env_cfg = dict(cudnn_benchmark=False, mp_cfg=dict(opencv_num_threads=0), dist_cfg=dict(backend='nccl'))
randomness = dict(seed=0)

val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
val_evaluator = [dict(type='ga_plugin.CocoMetric'), dict(type='ga_plugin.ProposalRecall')]
test_evaluator = [dict(type='ga_plugin.CocoMetric'), dict(type='ga_plugin.ProposalRecall')]
