import pytest
import torch
from mmdet.registry import MODELS

from ga_plugin.checkpoint.class_layers import remap_class_layers
from ga_plugin.config.data import set_num_classes
from ga_plugin.config.loading import load_config
from ga_plugin.utils.config_tree import iter_nested_dicts
from tests.builders import SMALL_PRESET

SAVED_CLASSES = ('cat', 'dog', 'bird')


def build_detector(config_name, class_count):
    config = load_config(config_name)
    set_num_classes(config, class_count)
    if 'depth' in config.model.backbone:
        config.model.backbone.update(base_channels=4, stem_channels=4, init_cfg=None)
        config.model.neck.in_channels = [4, 8, 16, 32]
    for component in iter_nested_dicts(config.model):
        if 'fc_out_channels' in component:
            component['fc_out_channels'] = 8
    model = MODELS.build(config.model)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    return model


def split_by_class(key, tensor, classes):
    """Return each class's rows, in the layout that MMDetection's heads read their outputs in."""
    if '.fc_cls.' in key:
        return dict(zip([*classes, 'background'], tensor, strict=True))
    if '.retina_cls.' in key:  # anchor-major
        return {name: tensor[label :: len(classes)] for label, name in enumerate(classes)}
    return dict(zip(classes, tensor.chunk(len(classes)), strict=True))


@pytest.mark.usefixtures('mmdet_scope')
@pytest.mark.parametrize(
    ('config_name', 'expected_layers'),
    [
        (SMALL_PRESET, ['roi_head.fc_cls']),
        ('compact/fast-rcnn_r18_fpn.py', ['roi_head.bbox_head.fc_cls', 'roi_head.bbox_head.fc_reg']),
        (
            'compact/ga-mask-rcnn_r18_fpn.py',
            ['roi_head.bbox_head.fc_cls', 'roi_head.bbox_head.fc_reg', 'roi_head.mask_head.conv_logits'],
        ),
        ('compact/cascade-rcnn_r18_fpn.py', [f'roi_head.bbox_head.{stage}.fc_cls' for stage in range(3)]),
        ('compact/retinanet_r18_fpn.py', ['bbox_head.retina_cls']),
        ('compact/ga-retinanet_r18_fpn.py', ['bbox_head.retina_cls']),
    ],
)
def test_known_classes_get_their_saved_rows_and_new_classes_keep_their_initial_rows(config_name, expected_layers):
    classes = ('bird', 'fish', 'cat', 'frog')
    saved_weights = build_detector(config_name, len(SAVED_CLASSES)).state_dict()
    model = build_detector(config_name, len(classes))
    initial_weights = model.state_dict()

    remapped = remap_class_layers(model, classes, saved_weights, SAVED_CLASSES)

    resized_keys = {key for key, tensor in initial_weights.items() if tensor.shape != saved_weights[key].shape}
    assert set(remapped) == resized_keys
    assert {key.rpartition('.')[0] for key in remapped} == set(expected_layers)
    for key, tensor in remapped.items():
        saved_rows = split_by_class(key, saved_weights[key], SAVED_CLASSES)
        expected_rows = split_by_class(key, initial_weights[key], classes) | saved_rows
        for name, rows in split_by_class(key, tensor, classes).items():
            assert rows.equal(expected_rows[name]), (key, name)
