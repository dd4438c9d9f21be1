# The second stage alone, on 300 saved guided proposals and with a positive IoU of 0.6.
_base_ = 'fast-rcnn_r18_fpn.py'

model = dict(
    roi_head=dict(type='ga_plugin.ProposalScoredRoIHead'),
    train_cfg=dict(rcnn=dict(assigner=dict(pos_iou_thr=0.6, neg_iou_thr=0.6, min_pos_iou=0.6))),
)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.proposals = 'proposals/ga-rpn_train.npz'
train_dataloader.dataset.pipeline[-2].max_per_img = 300
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.proposals = 'proposals/ga-rpn_val.npz'
val_dataloader.dataset.pipeline[-2].max_per_img = 300
test_dataloader = val_dataloader
