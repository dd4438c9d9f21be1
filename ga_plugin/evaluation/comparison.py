"""The AP of several models on the same images, and each model's difference from the first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ga_plugin.evaluation.bootstrap import compute_weighted_aps, draw_image_weights
from ga_plugin.evaluation.error_analysis import ErrorAnalysis

RESAMPLE_COUNT = 1000
INTERVAL_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Difference:
    """A model's AP minus the first model's, with its 95% interval."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class ComparisonRow:
    """One class, or the mean over classes. Each list has one entry per model, which is None if it lacks the class."""

    name: str
    box_count: int
    aps: list[float | None]
    differences: list[Difference | None]  # None for the first model


def compare_aps(analyses: Sequence[ErrorAnalysis]) -> list[ComparisonRow]:
    """Return the mean over the classes that all `analyses` share, if there are any, and then each class with a box.

    The intervals are percentiles of a paired bootstrap: every model is scored on the same resamples of the images.
    """
    image_count = len(analyses[0].image_analyses)
    # The first row is the data itself.
    weights = np.concatenate([np.ones((1, image_count), np.int32), draw_image_weights(image_count, RESAMPLE_COUNT)])
    box_counts: Counter[str] = Counter()
    aps_per_model = []
    for analysis in analyses:
        results = [image_analysis.result for image_analysis in analysis.image_analyses]
        aps = compute_weighted_aps(results, len(analysis.classes), weights)
        aps_per_model.append(dict(zip(analysis.classes, aps.T, strict=True)))
        box_counts |= Counter(dict(zip(analysis.classes, analysis.gt_counts.tolist(), strict=True)))
    rows = [
        _build_row(name, box_count, [aps.get(name) for aps in aps_per_model])
        for name, box_count in box_counts.most_common()
    ]
    shared_names = [name for name in box_counts if all(name in aps for aps in aps_per_model)]
    if shared_names:
        means = [
            np.ma.masked_invalid([aps[name] for name in shared_names]).mean(0).filled(np.nan) for aps in aps_per_model
        ]
        title = 'mean' if len(shared_names) == len(box_counts) else f'mean of {len(shared_names)} shared classes'
        rows.insert(0, _build_row(title, sum(box_counts[name] for name in shared_names), means))
    return rows


def _build_row(name: str, box_count: int, aps_per_model: Sequence[NDArray[np.float64] | None]) -> ComparisonRow:
    """Each array has the AP on the data, followed by that of each resample."""
    baseline_aps, *other_aps = aps_per_model
    differences: list[Difference | None] = [None]
    for aps in other_aps:
        if aps is None or baseline_aps is None:
            differences.append(None)
        else:
            gains = aps - baseline_aps
            differences.append(Difference(gains[0], *np.nanpercentile(gains[1:], INTERVAL_PERCENTILES)))
    return ComparisonRow(name, box_count, [None if aps is None else aps[0] for aps in aps_per_model], differences)
