# Not trained on COCO. docs/reproduce.md gives the command and the expected AP.
_base_ = '../faster-rcnn_r50_fpn_1x.py'
