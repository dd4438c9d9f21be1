"""`--load-from` matches classes by name."""

import json
import shutil
from pathlib import Path

import pytest

from ga_plugin.checkpoint.io import read_checkpoint
from tests.builders import SMALL_CONFIG
from tests.cli.commands import read_metrics, run_cli

FROZEN_WEIGHTS = ['--cfg-options', 'optim_wrapper.optimizer.lr=0', 'model.backbone.norm_eval=True']


def copy_with_classes(source, class_names):
    """Copy the dataset to `data`. `class_names` maps each old name to its new one, in the order of the new ids."""
    shutil.copytree(source, 'data')
    new_ids = {name: index for index, name in enumerate(class_names, start=1)}
    for path in Path('data').glob('*.json'):
        content = json.loads(path.read_text())
        old_names = {category['id']: category['name'] for category in content['categories']}
        for annotation in content['annotations']:
            annotation['category_id'] = new_ids[old_names[annotation['category_id']]]
        content['categories'] = [dict(id=category_id, name=class_names[name]) for name, category_id in new_ids.items()]
        path.write_text(json.dumps(content))


def load_without_training(checkpoint):
    flags = ['--data', 'data', '--load-from', checkpoint, '--max-iters', 1, '--work-dir', 'run', *FROZEN_WEIGHTS]
    assert run_cli('train', SMALL_CONFIG, *flags) == 0


def test_reordered_classes_keep_their_ap(trained_dir, shapes):
    copy_with_classes(shapes, {name: name for name in ('triangle', 'rectangle', 'ellipse')})
    load_without_training(trained_dir)
    expected = {key: value for key, value in read_metrics(trained_dir).items() if key.endswith(('/AP', 'mAP_50'))}
    assert expected['coco/bbox_mAP_50'] > 0.1
    assert {key: read_metrics('run')[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_a_new_class_is_initialized_and_known_classes_keep_their_weights(trained_dir, shapes, capsys):
    copy_with_classes(shapes, dict(triangle='triangle', ellipse='star', rectangle='rectangle'))
    load_without_training(trained_dir)
    assert 'model.safetensors: 2. Newly initialized: 1.' in capsys.readouterr().out
    saved, loaded = (
        read_checkpoint(Path(work_dir, 'model.safetensors'))['state_dict']['roi_head.bbox_head.fc_cls.weight']
        for work_dir in (trained_dir, 'run')
    )
    assert loaded[[0, 2, 3]].equal(saved[[2, 0, 3]])  # triangle, rectangle and the background
    assert not any(loaded[1].equal(row) for row in saved)
