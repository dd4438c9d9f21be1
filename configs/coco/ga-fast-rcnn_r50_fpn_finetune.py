# Three more epochs for a trained plain Faster R-CNN, on saved guided proposals.
_base_ = 'ga-fast-rcnn_r50_fpn_1x.py'

load_from = 'work_dirs/faster-rcnn_r50_fpn_1x/epoch_12.pth'
train_cfg = dict(max_epochs=3)
param_scheduler = [dict(type='MultiStepLR', by_epoch=True, milestones=[1, 2], gamma=0.1)]
# The second stage keeps the target_stds that it was trained with.
model = dict(roi_head=dict(bbox_head=dict(bbox_coder=dict(target_stds=[0.1, 0.1, 0.2, 0.2]))))
