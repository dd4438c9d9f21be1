"""Several datasets in one command, and the splits of a continued model."""

import json
import shutil
from pathlib import Path

import pytest

from ga_plugin import Detector
from ga_plugin.config.data import list_image_records
from ga_plugin.config.options import Options
from ga_plugin.config.resolution import resolve_training_config
from ga_plugin.datasets.data_source import build_data_sources
from tests import exports
from tests.cli.commands import read_metrics, run_cli
from tests.generated_images import draw_random_image, write_dataset

SAMPLES = Path(__file__).parent.parent / 'samples'
TINY_CONFIG = SAMPLES / 'tiny.py'


def write_seeds(directory, seeds, annotation_name='all.json', suffix='png'):
    write_dataset(directory, {f'x{seed}x.{suffix}': draw_random_image(seed) for seed in seeds}, annotation_name)


def train_one_step(work_dir, *flags):
    assert run_cli('train', TINY_CONFIG, '--work-dir', work_dir, '--max-iters', 1, *flags) == 0


def resolve_seeds(*roots, split_seed=0, **options):
    """Return the seeds of the training images and of the validation images."""
    options = Options(build_data_sources(roots, split_seed=split_seed), **options)
    data = resolve_training_config(TINY_CONFIG, options).data
    return [
        {int(Path(record['img_path']).stem.strip('x')) for record in list_image_records(dataset)}
        for dataset in (data.training_set, data.validation_set)
    ]


def test_classes_are_joined_by_name_in_mixed_formats_and_datasets_keep_their_splits(shapes):
    write_seeds('unsplit', range(20))
    for split in ('train', 'val'):
        images = [
            (*image, [(name.replace('triangle', 'wedge'), *box) for name, *box in rows])
            for *image, rows in exports.read_coco_split(shapes, split)
        ]
        exports.export_voc(images, f'voc/{split}', f'voc/{split}')
    assert (
        run_cli(
            'check-data', TINY_CONFIG, '--data', 'unsplit', '--data', 'voc', '--save-as', 'coco', '--out-dir', 'out'
        )
        == 0
    )
    unsplit_val = resolve_seeds('unsplit')[1]
    for split, unsplit_count in (('train', 20 - len(unsplit_val)), ('val', len(unsplit_val))):
        content = json.loads(Path(f'out/{split}.json').read_text())
        assert [category['name'] for category in content['categories']] == ['rectangle', 'ellipse', 'wedge']
        actual = [name for *_, rows in exports.read_coco_split(Path('out'), split) for name, *_ in rows]
        source_names = [name for *_, rows in exports.read_coco_split(shapes, split) for name, *_ in rows]
        assert actual == ['rectangle'] * unsplit_count + [name.replace('triangle', 'wedge') for name in source_names]


def test_an_image_in_two_datasets_is_in_one_subset():
    write_seeds('declared', range(10), 'train.json')
    write_seeds('declared', range(10, 15), 'val.json')
    write_seeds('first', range(30), suffix='jpg')
    write_seeds('second', range(15, 40))
    write_seeds('single', [50])
    for split_seed in range(3):
        train, val = resolve_seeds('first', 'second', 'declared', 'single', split_seed=split_seed)
        assert train >= {*range(10), 50}
        assert val >= set(range(10, 15))
        assert sorted([*train, *val]) == [*range(40), 50]


def test_no_training_image_of_a_previous_model_is_validated_on(run_expecting_error):
    write_seeds('old', range(20))
    old_train, old_val = resolve_seeds('old')
    train_one_step('run1', '--data', 'old')
    shutil.move('run1/model.safetensors', 'first.safetensors')
    shutil.rmtree('old')

    write_seeds('grown', range(40), suffix='jpg')
    assert resolve_seeds('grown', split_seed=1)[1] & old_train
    train, val = resolve_seeds('grown', split_seed=1, load_from='first.safetensors')
    assert train >= old_train
    assert val > old_val

    # The second model never reads the first one's images, and still passes them on.
    write_seeds('other', range(100, 110))
    train_one_step('run2', '--data', 'other', '--load-from', 'first.safetensors')
    write_seeds('reshuffled', range(200, 205), 'train.json')
    write_seeds('reshuffled', range(20), 'val.json')
    assert resolve_seeds('reshuffled', load_from='run2') == [set(range(200, 205)), old_val]

    write_seeds('seen', old_train)
    assert 'no labeled image is left for validation' in run_expecting_error(
        'train', '--data', 'seen', '--load-from', 'run2'
    )


def test_a_declared_training_split_is_remembered_and_a_resumed_run_keeps_every_split():
    write_seeds('declared', range(10), 'train.json')
    write_seeds('declared', range(10, 13), 'val.json')
    train_one_step('run1', '--data', 'declared')
    write_seeds('unsplit', range(30))
    write_seeds('moved', range(40, 43), 'train.json')
    write_seeds('moved', [0, 43], 'val.json')
    train, val = resolve_seeds('unsplit', 'moved', load_from='run1')
    assert train >= set(range(10))
    assert val >= {10, 11, 12, 43}
    assert train.isdisjoint(val)

    train_one_step('run2', '--data', 'unsplit', '--data', 'moved', '--load-from', 'run1')
    write_seeds('unsplit', range(35))
    assert resolve_seeds('unsplit', 'moved', resume='run2', max_iters=1) == [train, val]
    assert Detector('run2').evaluate().items() <= read_metrics('run2').items()
    assert read_metrics('run2')['class/rectangle/boxes'] == len(val)


def test_a_model_without_stored_hashes_is_compared_with_its_data(monkeypatch):
    write_seeds('declared', range(10), 'train.json')
    write_seeds('declared', range(10, 13), 'val.json')
    with monkeypatch.context() as patch:
        patch.setattr('ga_plugin.engine.hooks.run_results_hook.MANIFEST_KEY', 'unused')
        train_one_step('run1', '--data', 'declared')
    write_seeds('unsplit', range(13))
    assert resolve_seeds('unsplit', load_from='run1') == [set(range(10)), {10, 11, 12}]


def test_compare_leaves_out_the_training_images_of_every_model(run_expecting_error, capsys):
    for name, seeds in (('first', range(6)), ('second', range(4, 9))):
        write_seeds(name, seeds, 'train.json')
        write_seeds(name, [20], 'val.json')
        train_one_step(f'{name}_run', '--data', name)
    write_seeds('all', range(12))
    models = ['first_run', 'second_run']
    assert run_cli('compare', *models, '--data', 'all', '--out-dir', 'out') == 0
    assert (
        read_metrics('out/model_1')['class/rectangle/boxes']
        == read_metrics('out/model_2')['class/rectangle/boxes']
        == 3
    )
    assert 'All 6 images' in run_expecting_error('compare', *models, '--data', 'first/train.json')
    assert '2 or more models' in run_expecting_error('compare', 'first_run', '--data', 'all')
    assert run_cli('test', 'first_run', '--data', 'all') == 0
    assert 'trained on 6 of these images' in capsys.readouterr().out


def test_classes_that_the_model_lacks_are_listed_and_change_no_ap(trained_dir, shapes, capsys, run_expecting_error):
    shutil.copytree(shapes, 'data')
    content = json.loads(Path('data/val.json').read_text())
    content['categories'].append(dict(id=9, name='<star>'))
    content['annotations'].append(dict(content['annotations'][0], id=999, category_id=9))
    Path('data/val.json').write_text(json.dumps(content))
    assert run_cli('test', trained_dir, '--data', 'data', '--work-dir', 'out') == 0
    assert read_metrics('out') == pytest.approx({**read_metrics(trained_dir), 'not_evaluated/<star>': 1})
    assert "lacks the class: '<star>' (1 boxes)" in capsys.readouterr().out
    assert '&lt;star&gt; (1 boxes)' in Path('out/report.html').read_text()

    for category in content['categories']:
        category['name'] = category['name'].title()
    Path('data/val.json').write_text(json.dumps(content))
    assert "not one of the model's classes" in run_expecting_error('test', trained_dir, '--data', 'data')


def test_the_flags_of_one_dataset_are_rejected_with_several(run_expecting_error):
    assert 'describe one dataset' in run_expecting_error('train', '--data', 'a', '--data', 'b', '--val-ann', 'v.json')
