from pathlib import Path

from mmdet.registry import MODELS

from ga_plugin import Detector
from ga_plugin.checkpoint.io import build_inference_meta, save_inference_checkpoint
from ga_plugin.checkpoint.state_dict_checks import check_state_dict
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.loading import load_config
from ga_plugin.models.backbones.timm_network import TimmNetwork
from tests.builders import SMALL_PRESET

SAME_PADDING_NETWORK = 'tf_mobilenetv3_small_minimal_100.in1k'


def build_model(model_name):
    config = load_config(SMALL_PRESET)
    config.model.backbone.update(model_name=model_name)
    config.model.roi_head.num_classes = 1
    with convert_build_errors(config):
        return MODELS.build(config.model), config


def save_model(model, config):
    save_inference_checkpoint(
        Path('model.safetensors'), model, build_inference_meta(config.to_dict(), dict(classes=['object']))
    )


def get_origins(model):
    return model.roi_head.detail_spec.origin, model.roi_head.last_spec.origin


def test_a_saved_model_loads_with_its_traced_origins_and_is_not_probed(monkeypatch):
    model, config = build_model(SAME_PADDING_NETWORK)
    save_model(model, config)
    monkeypatch.delattr(TimmNetwork, 'probe_specs')  # which would reject a stored Xception
    assert get_origins(Detector('model.safetensors').model) == get_origins(model) == (3.5, 31.5)


def test_a_checkpoint_without_origins_keeps_those_that_it_was_trained_with():
    model, _ = build_model(SAME_PADDING_NETWORK)
    state_dict = model.state_dict()
    del state_dict['roi_head.cell_origins']
    check_state_dict(model, dict(state_dict=state_dict, meta={}), 'old.pth')

    backbone_state_dict = {key: value for key, value in state_dict.items() if key.startswith('backbone.')}
    model.load_state_dict(backbone_state_dict, strict=False)
    assert get_origins(model) == (3.5, 31.5)  # the RoI head is new

    model.load_state_dict(state_dict)
    assert get_origins(model) == (0.5, 0.5)
    assert model.state_dict().keys() == state_dict.keys()
