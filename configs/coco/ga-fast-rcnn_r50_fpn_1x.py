# The second stage alone, on 300 saved guided proposals and with a positive IoU of 0.6.
_base_ = 'fast-rcnn_r50_fpn_1x.py'

model = dict(
    roi_head=dict(bbox_head=dict(bbox_coder=dict(target_stds=[0.05, 0.05, 0.1, 0.1]))),
    train_cfg=dict(rcnn=dict(assigner=dict(pos_iou_thr=0.6, neg_iou_thr=0.6, min_pos_iou=0.6), sampler=dict(num=256))),
    test_cfg=dict(rcnn=dict(score_thr=0.001)),
)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.proposals = 'proposals/ga-rpn_train.npz'
train_dataloader.dataset.pipeline[-2].max_per_img = 300
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.proposals = 'proposals/ga-rpn_val.npz'
val_dataloader.dataset.pipeline[-2].max_per_img = 300
test_dataloader = val_dataloader
optim_wrapper = dict(clip_grad=dict(max_norm=35, norm_type=2))
