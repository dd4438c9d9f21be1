# The config that version 0.1.0 saved with checkpoint_v1.pth. Like the other samples, it is never changed.
auto_scale_lr = dict(base_batch_size=4, enable=False)
custom_hooks = [
    dict(type='ga_plugin.ProposalHook'),
    dict(type='ga_plugin.FiniteLossHook'),
]
custom_imports = dict(
    imports=[
        'ga_plugin',
    ]
)
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=2, type='ga_plugin.CheckpointHook'),
    logger=dict(interval=50, type='LoggerHook'),
    visualization=dict(type='DetVisualizationHook'),
)
default_scope = 'mmdet'
env_cfg = dict(cudnn_benchmark=False, dist_cfg=dict(backend='nccl'), mp_cfg=dict(opencv_num_threads=0))
launcher = 'none'
log_processor = dict(
    by_epoch=True, mean_pattern='.*(loss|time|grad_norm|^kept|covered).*', type='LogProcessor', window_size=50
)
model = dict(
    backbone=dict(
        base_channels=1,
        depth=18,
        frozen_stages=-1,
        init_cfg=None,
        norm_cfg=dict(requires_grad=True, type='BN'),
        norm_eval=False,
        stem_channels=1,
        type='ResNet',
    ),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        pad_size_divisor=32,
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='ga_plugin.ChannelsLastPreprocessor',
    ),
    neck=dict(
        in_channels=[
            1,
            2,
            4,
            8,
        ],
        norm_cfg=dict(num_groups=8, type='GN'),
        num_outs=5,
        out_channels=8,
        type='FPN',
    ),
    roi_head=dict(
        bbox_head=dict(
            bbox_coder=dict(
                target_stds=[
                    0.1,
                    0.1,
                    0.2,
                    0.2,
                ],
                type='DeltaXYWHBBoxCoder',
            ),
            fc_out_channels=4,
            in_channels=8,
            loss_bbox=dict(loss_weight=1.0, type='L1Loss'),
            loss_cls=dict(loss_weight=2.0, type='CrossEntropyLoss', use_sigmoid=False),
            num_classes=3,
            roi_feat_size=7,
            type='Shared2FCBBoxHead',
        ),
        bbox_roi_extractor=dict(
            featmap_strides=[
                4,
                8,
                16,
                32,
            ],
            type='ga_plugin.RoIExtractor',
        ),
        type='StandardRoIHead',
    ),
    rpn_head=dict(
        anchor_generator=dict(
            octave_base_scale=8,
            ratios=[
                0.5,
                1.0,
                2.0,
            ],
            scales_per_octave=3,
            shape_std=0.5,
            strides=[
                4,
                8,
                16,
                32,
                64,
            ],
            type='ga_plugin.AnchorGenerator',
        ),
        bbox_coder=dict(
            target_stds=[
                0.2,
                0.2,
                0.4,
                0.4,
            ],
            type='DeltaXYWHBBoxCoder',
        ),
        dilation=3,
        feat_channels=8,
        in_channels=8,
        loc_filter_thr=0.01,
        loss_bbox=dict(beta=0.1, loss_weight=4.0, type='SmoothL1Loss'),
        loss_cls=dict(loss_weight=1.0, type='CrossEntropyLoss', use_sigmoid=True),
        loss_loc=dict(alpha=0.25, gamma=2.0, loss_weight=1.0, type='ga_plugin.LocationLoss'),
        loss_shape=dict(beta=0.2, loss_weight=4.0, type='ga_plugin.ShapeLoss'),
        quick_start=True,
        score_with_location=True,
        stem='none',
        type='ga_plugin.GuidedAnchorHead',
    ),
    test_cfg=dict(
        rcnn=dict(max_per_img=100, nms=dict(iou_threshold=0.5, type='nms'), score_thr=0.001),
        rpn=dict(max_per_img=300, min_bbox_size=0, nms=dict(iou_threshold=0.7, type='nms'), nms_pre=1000),
    ),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(
                match_low_quality=False, min_pos_iou=0.6, neg_iou_thr=0.6, pos_iou_thr=0.6, type='MaxIoUAssigner'
            ),
            pos_weight=-1,
            sampler=dict(add_gt_as_proposals=True, num=64, pos_fraction=0.25, type='RandomSampler'),
        ),
        rpn=dict(
            allowed_border=-1,
            assigner=dict(min_pos_iou=0.3, neg_iou_thr=0.3, pos_iou_thr=0.5, type='ga_plugin.MaskedRPNAssigner'),
            pos_weight=-1,
            sampler=dict(add_gt_as_proposals=False, num=256, pos_fraction=0.5, type='RandomSampler'),
            shape_at_centers=True,
        ),
        rpn_proposal=dict(max_per_img=300, min_bbox_size=0, nms=dict(iou_threshold=0.7, type='nms'), nms_pre=2000),
    ),
    type='FasterRCNN',
)
optim_wrapper = dict(
    clip_grad=dict(max_norm=35),
    optimizer=dict(fused=True, lr=0.002, type='AdamW', weight_decay=0.05),
    paramwise_cfg=None,
    type='OptimWrapper',
)
param_scheduler = [
    dict(begin=0, by_epoch=False, end=100, start_factor=0.01, type='LinearLR'),
    dict(begin=0, by_epoch=False, eta_min=0, type='CosineAnnealingLR'),
]
randomness = dict(seed=0)
scale = (
    1333,
    800,
)
shapes = dict(_delete_=True, data_root='work_dirs/shapes', type='ga_plugin.ShapesDataset')
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='work_dirs/shapes',
        num_images=1,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(
                keep_ratio=True,
                scale=(
                    192,
                    192,
                ),
                type='Resize',
            ),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(
                meta_keys=(
                    'img_id',
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                    'instances',
                ),
                type='PackDetInputs',
            ),
        ],
        seed=1,
        test_mode=True,
        type='ga_plugin.ShapesDataset',
    ),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'),
)
test_evaluator = [
    dict(type='ga_plugin.CocoMetric'),
    dict(type='ga_plugin.ProposalRecall'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(
        keep_ratio=True,
        scale=(
            192,
            192,
        ),
        type='Resize',
    ),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(
        meta_keys=(
            'img_id',
            'img_path',
            'ori_shape',
            'img_shape',
            'scale_factor',
            'instances',
        ),
        type='PackDetInputs',
    ),
]
train_cfg = dict(max_epochs=2, type='EpochBasedTrainLoop', val_interval=4)
train_dataloader = dict(
    batch_sampler=dict(type='AspectRatioBatchSampler'),
    batch_size=4,
    dataset=dict(
        data_root='work_dirs/shapes',
        num_images=8,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(
                keep_ratio=True,
                scale=(
                    192,
                    192,
                ),
                type='Resize',
            ),
            dict(prob=0.5, type='RandomFlip'),
            dict(type='PackDetInputs'),
        ],
        seed=0,
        type='ga_plugin.ShapesDataset',
    ),
    num_workers=0,
    sampler=dict(shuffle=True, type='DefaultSampler'),
)
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(
        keep_ratio=True,
        scale=(
            192,
            192,
        ),
        type='Resize',
    ),
    dict(prob=0.5, type='RandomFlip'),
    dict(type='PackDetInputs'),
]
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='work_dirs/shapes',
        num_images=1,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(
                keep_ratio=True,
                scale=(
                    192,
                    192,
                ),
                type='Resize',
            ),
            dict(type='LoadAnnotations', with_bbox=True),
            dict(
                meta_keys=(
                    'img_id',
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                    'instances',
                ),
                type='PackDetInputs',
            ),
        ],
        seed=1,
        test_mode=True,
        type='ga_plugin.ShapesDataset',
    ),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'),
)
val_evaluator = [
    dict(type='ga_plugin.CocoMetric'),
    dict(curves=True, type='ga_plugin.ProposalRecall'),
]
visualizer = dict(
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ],
)
work_dir = 'sw/runs/tiny-seed0-2388ce1238ba'
