_base_ = ['../_base_/retinanet.py', '../_base_/coco.py', '../_base_/schedule_1x.py', '../_base_/runtime.py']

optim_wrapper = dict(optimizer=dict(lr=0.01))
custom_hooks = [dict(type='ga_plugin.FiniteLossHook')]
val_evaluator = test_evaluator = [dict(type='ga_plugin.CocoMetric')]
