"""Each documented command works in a new process.

`export` and `import-checkpoint` run in a new process in their own test modules, which have their inputs.
"""

import shlex
from pathlib import Path

import pytest

from tests.builders import SMALL_CONFIG, SMALL_PRESET
from tests.cli.commands import read_metrics
from tests.cli.processes import run_in_new_process

TRAINING = '--data {data} --max-iters 1 --work-dir out'


@pytest.mark.parametrize(
    ('command', 'expected_output'),
    [
        (f'train {{preset}} --image-size 96 {TRAINING}', 'out/model.safetensors'),
        (f'train {{config}} --tile --load-from {{model}} {TRAINING}', 'out/metrics.json'),
        (f'sweep {{config}} --seeds 0 {TRAINING}', 'out/table.md'),
        ('test {model} --work-dir out --out results.json --show-dir vis --save-proposals rpn.npz', 'rpn.npz'),
        ('test {model} --work-dir out --tile', 'out/metrics.json'),
        ('predict {model} {image} --out-dir out', 'out/predictions.json'),
        ('predict {model} {image} --out-dir out --tile-size 128', 'out/predictions.json'),
        ('check-data compact/faster-rcnn_r18_fpn.py --data {data} --out-dir out', 'out'),
        ('draw-anchors guided {model} {image} --out out.png', 'out.png'),
        ('draw-anchors sliding compact/faster-rcnn_r18_fpn.py --image {image} --out out.png', 'out.png'),
        ('draw-anchors siamrpn --out out.png', 'out.png'),
        ('benchmark inference --size 256 256 --rounds 1 --out out.json', 'out.json'),
        ('cache --clear', None),
    ],
)
def test_command_succeeds_in_a_new_process(command, expected_output, trained_dir, shapes):
    paths = dict(
        config=SMALL_CONFIG, preset=SMALL_PRESET, model=trained_dir, data=shapes, image=shapes / 'images/1-0001.png'
    )
    run_in_new_process(*(argument.format(**paths) for argument in shlex.split(command)))
    assert expected_output is None or Path(expected_output).exists()


def test_components_that_the_runner_builds_lazily_resolve_in_the_mmdet_scope(shapes):
    Path('lazy.py').write_text(
        f"_base_ = '{SMALL_CONFIG}'\n"
        "param_scheduler = [dict(type='QuadraticWarmupLR', by_epoch=False, end=2)]\n"
        "custom_hooks = [dict(type='EMAHook', ema_type='ExpMomentumEMA')]\n"
    )
    run_in_new_process('train', 'lazy.py', '--data', shapes, '--max-iters', 1, '--work-dir', 'out')
    assert 'coco/bbox_mAP' in read_metrics('out')
