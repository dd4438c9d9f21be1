# The first stage alone, evaluated by proposal recall.
_base_ = 'faster-rcnn_r18_fpn.py'

model = dict(type='RPN', roi_head=None, train_cfg=dict(rcnn=None), test_cfg=dict(rpn=dict(max_per_img=1000), rcnn=None))
val_evaluator = [dict(type='ga_plugin.ProposalRecall')]
test_evaluator = [dict(type='ga_plugin.ProposalRecall')]
