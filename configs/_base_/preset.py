# The base of the presets: LightPyramid, a plain RPN and EdgeRoIHead, trained on a frozen backbone's cached features.
_base_ = ['compact_data.py', 'runtime.py']

model = dict(
    type='ga_plugin.FeatureRCNN',
    data_preprocessor=dict(
        type='ga_plugin.ChannelsLastPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(type='ga_plugin.TimmBackbone'),
    neck=dict(type='ga_plugin.LightPyramid'),
    rpn_head=dict(
        type='RPNHead',
        feat_channels=128,
        # Before training, auto_anchors fits the same number of scales and ratios to the data.
        anchor_generator=dict(
            type='ga_plugin.AnchorGenerator', strides=[8, 16, 32, 64], scales=[3, 4], ratios=[0.5, 1, 2]
        ),
        bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.2, 0.2, 0.4, 0.4]),
        reg_decoded_bbox=True,
        loss_bbox=dict(type='GIoULoss', loss_weight=8.0),
        init_cfg=dict(type='Normal', layer='Conv2d', std=0.01, override=dict(type='Kaiming', name='rpn_conv')),
    ),
    roi_head=dict(type='ga_plugin.EdgeRoIHead', num_classes=80),
    train_cfg=dict(
        augment=dict(prob=0.7, max_zoom=1.45, max_stretch=1.15, crop=0.66),
        rpn=dict(
            assigner=dict(type='ga_plugin.MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(type='RandomSampler', num=256, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(nms_pre=1000, nms=dict(type='nms', iou_threshold=0.7), min_bbox_size=0, max_per_img=1000),
        rcnn=dict(
            assigner=dict(pos_iou_thr=0.5, neg_iou_thr=0.5, min_pos_iou=0.5, match_low_quality=False),
            sampler=dict(num=128, pos_fraction=0.375),
            edge_examples=32,
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=1000, nms=dict(type='nms', iou_threshold=0.7), min_bbox_size=0, max_per_img=1000),
        rcnn=dict(score_thr=0.001, refine_thr=0, nms=dict(type='nms', iou_threshold=0.5), max_per_img=100),
    ),
)
auto_anchors = True

train_dataloader = dict(num_workers=1)
val_dataloader = dict(num_workers=1)
test_dataloader = dict(num_workers=1)
default_hooks = dict(feature_cache=dict(type='ga_plugin.FeatureCacheHook'))

# max_epochs is for base_num_images, and scales with the inverse square root of the number of images.
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=12)  # `train` fits val_interval to the data
auto_scale_epochs = dict(enable=True, base_num_images=450)
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='ga_plugin.FewGroupsConstructor',
    optimizer=dict(type='AdamW', lr=0.001, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.02))),  # used only with frozen=False
    clip_grad=dict(max_norm=20),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, begin=0, end=100),
    dict(type='CosineAnnealingLR', eta_min=0, by_epoch=False, begin=0),
]
auto_scale_lr = dict(enable=True, base_batch_size=1)
