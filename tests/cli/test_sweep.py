import csv
import json
import shutil
import statistics
from pathlib import Path

import pytest
from PIL import Image

from ga_plugin.sweep.results import SweepResult
from tests.builders import SMALL_CONFIG
from tests.cli.commands import read_metrics, run_cli


def read_result_files():
    return {path.name: path.read_bytes() for path in Path('out/results').glob('*.json')}


@pytest.fixture
def variant_config():
    """A config whose name is markup in CSV, Markdown and Matplotlib."""
    Path('=$x^$.py').write_text(f"_base_ = '{SMALL_CONFIG}'\nmodel = dict(rpn_head=dict(max_kept=0.2))\n")
    return '=$x^$.py'


def test_sweep_matches_train_and_reports_std_and_gain(shapes, variant_config):
    flags = ['--data', shapes, '--max-iters', 2]
    assert run_cli('sweep', SMALL_CONFIG, variant_config, '--seeds', 0, 1, '--work-dir', 'out', *flags) == 0
    assert run_cli('train', SMALL_CONFIG, '--seed', 1, '--work-dir', 'single_run', *flags) == 0
    metrics_by_run = {
        (result.name, result.seed): result.metrics for result in map(SweepResult.read, Path('out/results').iterdir())
    }
    assert metrics_by_run['small', 1].items() > read_metrics('single_run').items()

    variant_values = [metrics_by_run['=$x^$', seed]['proposal/kept'] for seed in (0, 1)]
    baseline_values = [metrics_by_run['small', seed]['proposal/kept'] for seed in (0, 1)]
    rows = {
        (row['config'], row['metric']): row for row in csv.DictReader(Path('out/table.csv').read_text().splitlines())
    }
    row = rows["'=$x^$", 'proposal/kept']  # the quote prevents formula evaluation
    assert variant_values != baseline_values
    assert [float(row[name]) for name in ('mean', 'std', 'gain')] == pytest.approx(
        [
            statistics.mean(variant_values),
            statistics.stdev(variant_values),
            statistics.mean(variant_values) - statistics.mean(baseline_values),
        ]
    )
    assert r'| \=\$x\^\$ | 2 |' in Path('out/table.md').read_text()
    assert {path.stem for path in Path('out').glob('*.png')} == {'ap', 'recall', 'proposal_iou'}


def test_result_is_reused_only_if_config_and_data_are_unchanged(shapes):
    def count_new_results(data, *flags):
        previous_files = read_result_files()
        assert run_cli('sweep', SMALL_CONFIG, '--data', data, '--work-dir', 'out', '--max-iters', 1, *flags) == 0
        assert read_result_files().items() >= previous_files.items()
        return len(read_result_files()) - len(previous_files)

    assert count_new_results(shapes) == 1
    shutil.rmtree('out/runs')
    assert count_new_results(shutil.copytree(shapes, 'moved')) == 0
    assert not Path('out/runs').exists()
    assert count_new_results('moved', '--cfg-options', 'model.rpn_head.max_kept=0.2') == 1
    Image.new('RGB', (192, 192)).save('moved/images/0-0001.png')
    assert count_new_results('moved') == 1
    dataset = json.loads(Path('moved/val.json').read_text())
    dataset['annotations'][0]['bbox'][0] += 1
    Path('moved/val.json').write_text(json.dumps(dataset))
    assert count_new_results('moved') == 1


def test_interrupted_run_resumes_from_its_checkpoint(shapes):
    command = ['sweep', SMALL_CONFIG, '--data', shapes, '--work-dir', 'out', '--cfg-options', 'train_cfg.max_epochs=2']
    assert run_cli(*command) == 0
    (run_dir,) = Path('out/runs').iterdir()
    shutil.rmtree('out/results')
    (run_dir / 'epoch_2.pth').unlink()
    (run_dir / 'last_checkpoint').write_text(str(run_dir.absolute() / 'epoch_1.pth'))
    first_epoch_mtime = (run_dir / 'epoch_1.pth').stat().st_mtime_ns
    assert run_cli(*command) == 0
    assert sorted(path.name for path in run_dir.rglob('*.pth')) == ['epoch_1.pth', 'epoch_2.pth']
    assert (run_dir / 'epoch_1.pth').stat().st_mtime_ns == first_epoch_mtime
    assert [SweepResult.read(path).seconds for path in Path('out/results').iterdir()] == [None]


def test_invalid_config_is_rejected_before_any_run(run_expecting_error, shapes):
    assert 'no config' in run_expecting_error(
        'sweep', SMALL_CONFIG, 'missing.py', '--data', shapes, '--work-dir', 'out'
    )
    assert "named 'small'" in run_expecting_error('sweep', SMALL_CONFIG, SMALL_CONFIG, '--work-dir', 'out')
    assert not Path('out').exists()
