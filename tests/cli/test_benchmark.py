import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from ga_plugin.benchmark import timing, workloads
from ga_plugin.benchmark.cases import CASES, COCO_CONFIGS
from ga_plugin.cli import main
from ga_plugin.core.stems import apply_stem

WORKLOAD = workloads.Workload(256, 256, torch.device('cpu'), 0.1)


def test_heads_are_timed_and_every_round_is_recorded(capsys, monkeypatch):
    monkeypatch.setattr(timing, 'MAX_FORMAT_TRIALS', 1)
    assert main(['benchmark', 'inference', '--size', '256', '256', '--rounds', '2', '--out', 'times.json']) == 0
    rows = json.loads(Path('times.json').read_text())['head inference, 1x256x256']
    assert [(row['name'], len(row['seconds'])) for row in rows[:3]] == [('plain', 2), ('guided', 2), ('lean', 2)]
    assert '| lean |' in capsys.readouterr().out


def test_peak_bytes_is_the_maximum_of_the_live_allocations():
    def allocate_tensors():
        for size in (1_000_000, 3_000_000, 2_000_000):
            torch.empty(size, dtype=torch.uint8)

    (result,) = timing.benchmark_interleaved({'only': lambda memory_format: allocate_tensors}, 1, torch.device('cpu'))
    assert result.peak_bytes == 3_000_000


def test_unknown_case_suggests_the_closest_name(capsys):
    assert main(['benchmark', 'crowd']) == 1
    assert "'crowds'" in capsys.readouterr().err


@pytest.mark.parametrize('train', [False, True])
def test_plain_head_runs_with_the_winograd_stem(train, monkeypatch):
    stem_spy = Mock(wraps=apply_stem)
    monkeypatch.setattr(workloads, apply_stem.__name__, stem_spy)
    step_factory = workloads.build_head_factory(
        COCO_CONFIGS['plain'], WORKLOAD, train, with_proposals=False, use_winograd=True
    )
    step_factory(torch.channels_last)()
    assert stem_spy.call_count == 1


@pytest.mark.parametrize(('row_name', 'use_loc_mask'), [('guided', True), ('lean', True), ('guided, unmasked', False)])
def test_training_uses_the_location_mask_except_in_the_unmasked_row(row_name, use_loc_mask, monkeypatch):
    build_spy = Mock(wraps=WORKLOAD.build_module)
    monkeypatch.setattr(workloads.Workload, 'build_module', build_spy)
    comparison = next(CASES['training'](WORKLOAD))
    comparison.step_factories[row_name](torch.channels_last)
    head_cfg, _ = build_spy.call_args.args
    assert head_cfg['train_cfg']['use_loc_mask'] is use_loc_mask
