# The model that the tests train: the compact guided config with a narrow backbone and a few generated images.
_base_ = 'ga_plugin::compact/ga-faster-rcnn_r18_fpn.py'

model = dict(
    backbone=dict(base_channels=16, stem_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=32),
    rpn_head=dict(in_channels=32, feat_channels=32),
    roi_head=dict(bbox_head=dict(in_channels=32, fc_out_channels=128, num_classes=3)),
    train_cfg=dict(rcnn=dict(sampler=dict(num=64))),
)

train_pipeline = _base_.train_dataloader.dataset.pipeline
train_pipeline[2].scale = (192, 192)
test_pipeline = _base_.val_dataloader.dataset.pipeline
test_pipeline[1].scale = (192, 192)
shapes = dict(_delete_=True, type='ga_plugin.ShapesDataset', data_root='work_dirs/shapes')
train_dataloader = dict(
    batch_size=4, num_workers=0, dataset=dict(shapes, num_images=8, seed=0, pipeline=train_pipeline)
)
val_dataloader = dict(num_workers=0, dataset=dict(shapes, num_images=3, seed=1, test_mode=True, pipeline=test_pipeline))
test_dataloader = val_dataloader

train_cfg = dict(max_epochs=4, val_interval=1)
optim_wrapper = dict(optimizer=dict(lr=0.002), paramwise_cfg=None)
auto_scale_lr = dict(base_batch_size=4)
