# The first stage alone, evaluated by proposal recall.
_base_ = 'faster-rcnn_r50_fpn_1x.py'

model = dict(type='RPN', roi_head=None, train_cfg=dict(rcnn=None), test_cfg=dict(rpn=dict(nms_pre=2000), rcnn=None))
val_evaluator = [dict(type='ga_plugin.ProposalRecall')]
test_evaluator = [dict(type='ga_plugin.ProposalRecall')]
