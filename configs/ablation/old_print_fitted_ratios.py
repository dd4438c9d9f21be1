# Plain Faster R-CNN with the ratios that check-data fits to the old_print training set's thin text lines.
_base_ = '../compact/faster-rcnn_r18_fpn.py'

model = dict(rpn_head=dict(anchor_generator=dict(ratios=[0.0883, 0.147, 1.35])))
