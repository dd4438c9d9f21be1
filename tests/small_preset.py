# The frozen accurate preset on tiny networks with random weights, so that nothing is downloaded.
_base_ = 'ga_plugin::presets/frozen/accurate.py'

model = dict(
    backbone=dict(model_name='test_vit.r160_in1k', detail_name='test_resnet.r160_in1k', pretrained=False),
    neck=dict(out_channels=32),
    roi_head=dict(fc_out_channels=64, edge_channels=16),
)
train_dataloader = dict(num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
