# Not trained on COCO. docs/reproduce.md gives the command and the expected AP.
_base_ = '../ga-faster-rcnn_r50_fpn_1x.py'
