# Not trained on COCO. docs/reproduce.md gives the command and the expected AP.
_base_ = '../faster-rcnn_r50_fpn_1x.py'

model = dict(train_cfg=dict(rpn_proposal=dict(max_per_img=300)), test_cfg=dict(rpn=dict(max_per_img=300)))
