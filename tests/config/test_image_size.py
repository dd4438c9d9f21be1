import pytest

from ga_plugin.config.anchors import AnchorSettings
from ga_plugin.config.image_size import set_image_size
from ga_plugin.config.loading import load_config
from ga_plugin.utils.config_tree import get_resize_transforms


@pytest.mark.parametrize(
    ('name', 'image_size', 'scale', 'base_scale'),
    [
        ('presets/frozen/accurate.py', 1536, (1536, 1536), 8),
        ('presets/accurate.py', 192, (192, 192), 3),
        ('compact/ga-faster-rcnn_r18_fpn.py', 256, (256, 256), 4),
        ('coco/faster-rcnn_r50_fpn_1x.py', 2666, (2666, 1600), 16),
    ],
)
def test_image_size_scales_every_pipeline_and_the_anchors(name, image_size, scale, base_scale):
    config = load_config(name)
    set_image_size(config, image_size)
    transforms = [
        transform for stage in ('train', 'val', 'test') for transform in get_resize_transforms(config, stage).values()
    ]
    assert [transform.scale for transform in transforms] == [scale] * 3
    assert AnchorSettings.from_config(config).generator.base_scale == base_scale
