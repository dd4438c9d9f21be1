# The second stage alone, on 1,000 saved proposals of a plain RPN.
_base_ = 'faster-rcnn_r50_fpn_1x.py'

model = dict(rpn_head=None)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.proposals = 'proposals/rpn_train.npz'
train_dataloader.dataset.pipeline.insert(-1, dict(type='ga_plugin.LoadProposals', max_per_img=1000))
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.proposals = 'proposals/rpn_val.npz'
val_dataloader.dataset.pipeline.insert(-1, dict(type='ga_plugin.LoadProposals', max_per_img=1000))
test_dataloader = val_dataloader
val_evaluator = test_evaluator = [dict(type='ga_plugin.CocoMetric')]
