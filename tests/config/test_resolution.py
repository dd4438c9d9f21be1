import json
from pathlib import Path

import pytest

from ga_plugin.config import resolution
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import resolve_training_config
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.errors import InputError
from tests.builders import SMALL_CONFIG
from tests.generated_images import draw_random_image, write_dataset

SAMPLES = Path(__file__).parents[1] / 'samples'


def test_the_last_validation_sees_the_resolved_config(shapes, monkeypatch):
    validated_configs = []
    monkeypatch.setattr(resolution, 'check_config', lambda config: validated_configs.append(config.to_dict()))
    resolved = resolve_training_config('presets/fast_plain.py', Options([DataSource(shapes)], tile=True, max_iters=10))
    resolved.build_runner_config()
    assert validated_configs[-1] == resolved.config.to_dict()


def test_an_invalid_override_is_rejected_before_the_dataset_is_built():
    with pytest.raises(InputError, match=r'optimizer\.lr'):  # The config's COCO files do not exist here.
        resolve_training_config('compact/rpn_r18_fpn.py', Options(cfg_options=['optim_wrapper.optimizer.lr=-1']))


def test_max_iters_keeps_periodic_checkpoints_off(shapes):
    options = Options([DataSource(shapes)], cfg_options=['default_hooks.checkpoint.interval=-1'], max_iters=10)
    assert resolve_training_config(SMALL_CONFIG, options).config.default_hooks.checkpoint.interval < 0


def test_only_the_runner_config_names_the_resumed_checkpoint(shapes):
    checkpoint = SAMPLES / 'checkpoint_v1.pth'
    new_run = resolve_training_config(SMALL_CONFIG, Options([DataSource(shapes)], resume='auto'))
    resumed_run = resolve_training_config(SMALL_CONFIG, Options([DataSource(shapes)], resume=str(checkpoint)))
    assert resumed_run.config.to_dict() == new_run.config.to_dict()
    assert not new_run.build_runner_config().resume
    runner_config = resumed_run.build_runner_config()
    assert (runner_config.resume, runner_config.load_from) == (True, str(checkpoint))


@pytest.mark.parametrize(
    ('config_name', 'polygon', 'has_message'),
    [
        ('presets/fast.py', [8, 8, 40, 8, 24, 40], True),
        ('presets/fast.py', [8, 8, 40, 8, 40, 40, 8, 40], False),
        ('compact/ga-mask-rcnn_r18_fpn.py', [8, 8, 40, 8, 24, 40], False),
    ],
)
def test_a_preset_logs_that_it_learns_no_masks_from_polygons(config_name, polygon, has_message):
    write_dataset('data', {f'{seed}.png': draw_random_image(seed) for seed in range(5)})
    content = json.loads(Path('data/all.json').read_text())
    for annotation in content['annotations']:
        annotation['segmentation'] = [polygon]
    Path('data/all.json').write_text(json.dumps(content))
    messages = resolve_training_config(config_name, Options([DataSource(Path('data'))])).log_messages
    assert any('train compact/ga-mask-rcnn_r18_fpn.py' in message for message in messages) == has_message
