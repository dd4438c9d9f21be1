_base_ = 'faster-rcnn_r50_fpn_1x.py'

model = dict(
    type='MaskRCNN',
    data_preprocessor=dict(pad_mask=True),
    roi_head=dict(
        mask_roi_extractor=dict(
            _base_.model.roi_head.bbox_roi_extractor,
            roi_layer=dict(type='RoIAlign', output_size=14, sampling_ratio=0, use_torchvision=True),
        ),
        mask_head=dict(type='FCNMaskHead', num_convs=4, in_channels=256, conv_out_channels=256, num_classes=80),
    ),
    train_cfg=dict(rcnn=dict(mask_size=28, assigner=dict(match_low_quality=True))),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)
train_dataloader = _base_.train_dataloader
train_dataloader.dataset.pipeline[1].with_mask = True
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[2].with_mask = True
test_dataloader = val_dataloader
