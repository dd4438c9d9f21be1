import itertools

import numpy as np
import pytest
from scipy import stats

from ga_plugin.sweep.effects import build_contrasts, estimate_effect, find_grid
from ga_plugin.sweep.results import SweepResult
from ga_plugin.sweep.tables import format_effects_table, format_report

CELLS = list(itertools.product((False, True), (1000, 300), (0.5, 0.6)))


def build_results(compute_aps):
    results_by_config = {}
    for is_guided, count, iou in CELLS:
        model = dict(
            backbone=dict(depth=18),
            rpn_head=dict(type='ga_plugin.GuidedAnchorHead' if is_guided else 'RPNHead'),
            train_cfg=dict(rpn_proposal=dict(max_per_img=count), rcnn=dict(assigner=dict(pos_iou_thr=iou))),
            test_cfg=dict(rpn=dict(max_per_img=count)),
        )
        name = f'{is_guided}_{count}_{iou}'
        results_by_config[name] = [
            SweepResult(name, seed, '0', None, None, {'coco/bbox_mAP': ap}, dict(model=model))
            for seed, ap in enumerate(compute_aps(is_guided, count, iou))
        ]
    return results_by_config


def compute_known_aps(is_guided, count, iou):
    mean = 0.2 + 0.01 * is_guided + 0.004 * (count == 300) + 0.02 * (is_guided and iou == 0.6)
    return [mean - 0.01, mean + 0.01]


def test_table_matches_hand_computed_values():
    # The pooled variance is 2 with 8 degrees of freedom, so t = 2.306. The standard error is sqrt(2) for a
    # difference of two cells, 1 within one head, and sqrt(1/2) for a main effect.
    assert format_effects_table(build_results(compute_known_aps)).splitlines()[2:] == [
        '| all three changes | +3.4 [+0.1, +6.7] |',
        '| guided proposals | +2.0 [+0.4, +3.6] |',
        '| 300 proposals instead of 1,000: both heads | +0.4 [-1.2, +2.0] |',
        '| 300 proposals instead of 1,000: guided | +0.4 [-1.9, +2.7] |',
        '| 300 proposals instead of 1,000: plain | +0.4 [-1.9, +2.7] |',
        '| positive IoU 0.6 instead of 0.5: both heads | +1.0 [-0.6, +2.6] |',
        '| positive IoU 0.6 instead of 0.5: guided | +2.0 [-0.3, +4.3] |',
        '| positive IoU 0.6 instead of 0.5: plain | +0.0 [-2.3, +2.3] |',
        '| IoU effect minus count effect: guided | +1.6 [-1.7, +4.9] |',
        '| IoU effect: guided minus plain | +2.0 [-1.3, +5.3] |',
    ]


def test_main_effect_matches_least_squares_with_unequal_seed_counts(seed):
    rng = np.random.default_rng(seed)
    grid = find_grid(build_results(lambda *_: rng.random(rng.integers(2, 5))))
    samples = {cell: [result.metrics['coco/bbox_mAP'] for result in results] for cell, results in grid.items()}
    signs = np.array(
        [
            np.where([cell.is_guided, cell.num_proposals == 300, cell.pos_iou_thr == 0.6], 1, -1)
            for cell, aps in samples.items()
            for _ in aps
        ]
    )
    terms = [list(term) for size in range(4) for term in itertools.combinations(range(3), size)]
    design = np.stack([signs[:, term].prod(1) for term in terms], 1)
    coefficients, (squared_error,), *_ = np.linalg.lstsq(design, np.concatenate([*samples.values()]), rcond=None)
    degrees_of_freedom = len(design) - 8
    standard_error = np.sqrt(squared_error / degrees_of_freedom * np.linalg.inv(design.T @ design)[1, 1])

    effect = estimate_effect(samples, build_contrasts(grid)['guided proposals'])
    assert effect.estimate == pytest.approx(2 * coefficients[1])
    assert effect.half_width == pytest.approx(2 * standard_error * stats.t.ppf(0.975, degrees_of_freedom))


def test_one_seed_gives_no_interval():
    results_by_config = build_results(lambda *cell: compute_known_aps(*cell)[:1])
    assert '| guided proposals | +2.0 |' in format_report(results_by_config)


@pytest.mark.parametrize('defect', ['missing cell', 'unfinished cell', 'other backbone', 'other head setting'])
def test_incomplete_or_confounded_grid_has_no_effects(defect):
    results_by_config = build_results(compute_known_aps)
    name = 'True_300_0.6'
    if defect == 'missing cell':
        del results_by_config[name]
    elif defect == 'unfinished cell':
        results_by_config[name] = []
    elif defect == 'other backbone':
        for results in list(results_by_config.values())[4:]:
            results[0].settings['model']['backbone']['depth'] = 50
    else:
        results_by_config[name][0].settings['model']['rpn_head']['max_kept'] = 0.5
    assert 'effect' not in format_report(results_by_config)
