# The baseline of accurate.py: a plain RPN with fitted anchors, 1,000 proposals and a positive IoU of 0.5.
_base_ = '../../_base_/preset.py'

model = dict(backbone=dict(model_name='vit_small_patch14_reg4_dinov2.lvd142m'))

_base_.train_dataloader.dataset.pipeline[2].scale = (768, 768)
_base_.val_dataloader.dataset.pipeline[1].scale = (768, 768)
_base_.test_dataloader.dataset.pipeline[1].scale = (768, 768)
