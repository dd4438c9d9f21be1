_base_ = 'coco.py'

# The longest side becomes 512 pixels. Images without boxes are kept as background examples.
train_dataloader = _base_.train_dataloader
train_dataloader.batch_size = 1  # a short run gains more from iterations than from a larger batch
train_dataloader.dataset.filter_cfg = None
train_dataloader.dataset.pipeline[2].scale = (512, 512)
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[1].scale = (512, 512)
test_dataloader = val_dataloader
