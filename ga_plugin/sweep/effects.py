"""The effects of guided proposals, the proposal count and the positive IoU, in a sweep that holds all eight cells.

Each effect is a linear contrast of the cells' means. Its confidence interval is Student's, with the variance between
seeds pooled over the cells, as in an analysis of variance. Cells may have different numbers of seeds.
"""

import copy
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy.stats import t as student_t

from ga_plugin.config.two_stage import IOU_THRESHOLD_NAMES, RCNN_TRAIN_KEY, RPN_PROPOSAL_COUNT_KEYS
from ga_plugin.models.head_settings import get_guided_head_defaults
from ga_plugin.sweep.results import ResultsByConfig, SweepResult
from ga_plugin.utils.config_tree import get_config_value

CONFIDENCE_LEVEL = 0.95
GRID_KEYS = (*RPN_PROPOSAL_COUNT_KEYS, *(f'{RCNN_TRAIN_KEY}.assigner.{name}' for name in IOU_THRESHOLD_NAMES))
# The plain and the guided cells may differ elsewhere in `model`, and in gradient clipping.
SHARED_KEYS = ('model.backbone', 'model.neck', 'train_cfg', 'param_scheduler', 'data_digests')


class GridCell(NamedTuple):
    """One combination of the three factors."""

    is_guided: bool
    num_proposals: int
    pos_iou_thr: float


@dataclass(frozen=True)
class Effect:
    """A difference in one metric, and the half-width of its confidence interval (None if no cell has two seeds)."""

    estimate: float
    half_width: float | None


Grid = Mapping[GridCell, Sequence[SweepResult]]
Contrast = dict[GridCell, float]  # the weight of each cell's mean


def find_grid(results_by_config: ResultsByConfig) -> Grid | None:
    """Return `results_by_config` by cell, or None unless it has exactly one config per cell of a 2x2x2 grid."""
    grid = {}
    for results in results_by_config.values():
        cell = _get_grid_cell(results[0].settings) if results else None
        if cell is None or cell in grid:
            return None
        grid[cell] = results
    factor_levels = [set(levels) for levels in zip(*grid, strict=True)]
    if any(len(levels) != 2 for levels in factor_levels) or set(grid) != set(itertools.product(*factor_levels)):
        return None
    return grid if _varies_only_grid_factors(grid) else None


def build_contrasts(grid: Grid) -> dict[str, Contrast]:
    """Return the three main effects, the second stage's effects for each head, and the paper's claims, by label."""
    low_count, high_count = sorted({cell.num_proposals for cell in grid})
    low_iou, high_iou = sorted({cell.pos_iou_thr for cell in grid})
    cells_by_head = {
        'both heads': list(grid),
        'guided': [cell for cell in grid if cell.is_guided],
        'plain': [cell for cell in grid if not cell.is_guided],
    }
    count_contrasts = {
        head: _compare_levels(cells, 'num_proposals', low_count) for head, cells in cells_by_head.items()
    }
    iou_contrasts = {head: _compare_levels(cells, 'pos_iou_thr', high_iou) for head, cells in cells_by_head.items()}
    count_label = f'{low_count:,} proposals instead of {high_count:,}'
    iou_label = f'positive IoU {high_iou:g} instead of {low_iou:g}'
    return {
        'all three changes': {GridCell(True, low_count, high_iou): 1, GridCell(False, high_count, low_iou): -1},
        'guided proposals': _compare_levels(list(grid), 'is_guided', True),
        **{f'{count_label}: {head}': contrast for head, contrast in count_contrasts.items()},
        **{f'{iou_label}: {head}': contrast for head, contrast in iou_contrasts.items()},
        'IoU effect minus count effect: guided': _subtract(iou_contrasts['guided'], count_contrasts['guided']),
        'IoU effect: guided minus plain': _subtract(iou_contrasts['guided'], iou_contrasts['plain']),
    }


def estimate_effect(samples: Mapping[GridCell, Sequence[float]], contrast: Contrast) -> Effect:
    """Estimate `contrast` from `samples`, which holds each cell's metric for each of its seeds."""
    means = {cell: statistics.fmean(values) for cell, values in samples.items()}
    estimate = sum(weight * means[cell] for cell, weight in contrast.items())
    degrees_of_freedom = sum(len(values) - 1 for values in samples.values())
    if not degrees_of_freedom:
        return Effect(estimate, None)
    squared_error = sum((value - means[cell]) ** 2 for cell, values in samples.items() for value in values)
    variance_factor = sum(weight**2 / len(samples[cell]) for cell, weight in contrast.items())
    standard_error = math.sqrt(variance_factor * squared_error / degrees_of_freedom)
    quantile = float(student_t.ppf((1 + CONFIDENCE_LEVEL) / 2, degrees_of_freedom))
    return Effect(estimate, quantile * standard_error)


def _get_grid_cell(settings: Mapping[str, Any]) -> GridCell | None:
    num_proposals = get_config_value(settings, 'model.test_cfg.rpn.max_per_img')
    pos_iou_thr = get_config_value(settings, f'{RCNN_TRAIN_KEY}.assigner.pos_iou_thr')
    if num_proposals is None or pos_iou_thr is None:
        return None
    return GridCell(get_guided_head_defaults(settings) is not None, num_proposals, pos_iou_thr)


def _varies_only_grid_factors(grid: Grid) -> bool:
    """Any other difference between the cells' configs would be attributed to one of the three factors."""
    other_settings = {cell: _remove_grid_keys(results[0].settings) for cell, results in grid.items()}
    for first, second in itertools.combinations(grid, 2):
        keys = ('model', 'optim_wrapper', *SHARED_KEYS) if first.is_guided == second.is_guided else SHARED_KEYS
        if any(
            get_config_value(other_settings[first], key) != get_config_value(other_settings[second], key)
            for key in keys
        ):
            return False
    return True


def _remove_grid_keys(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    settings = copy.deepcopy(settings)
    for key in GRID_KEYS:
        parent_key, _, name = key.rpartition('.')
        (get_config_value(settings, parent_key) or {}).pop(name, None)
    return settings


def _compare_levels(cells: Sequence[GridCell], factor: str, level: float) -> Contrast:
    """The mean of the half of `cells` whose `factor` is `level`, minus the mean of the other half."""
    return {cell: (2 if getattr(cell, factor) == level else -2) / len(cells) for cell in cells}


def _subtract(first: Contrast, second: Contrast) -> Contrast:
    return {cell: first.get(cell, 0) - second.get(cell, 0) for cell in first | second}
