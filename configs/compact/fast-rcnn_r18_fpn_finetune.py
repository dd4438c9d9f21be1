# Three more epochs for a trained plain Faster R-CNN, on saved plain proposals.
_base_ = 'fast-rcnn_r18_fpn.py'

load_from = 'work_dirs/faster-rcnn_r18_fpn/epoch_8.pth'
train_cfg = dict(max_epochs=3)
