_base_ = 'faster-rcnn_r18_fpn.py'

model = dict(
    type='MaskRCNN',
    data_preprocessor=dict(pad_mask=True),
    roi_head=dict(
        mask_roi_extractor=dict(_base_.model.roi_head.bbox_roi_extractor, output_size=14),
        mask_head=dict(type='FCNMaskHead', num_convs=2, in_channels=64, conv_out_channels=64, num_classes=80),
    ),
    train_cfg=dict(rcnn=dict(mask_size=28)),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[1].with_mask = True
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[2].with_mask = True
test_dataloader = val_dataloader
