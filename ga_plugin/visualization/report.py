"""Write report.html: a model's error analysis as one self-contained page without scripts."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from mmengine.dist import master_only
from numpy.typing import NDArray

from ga_plugin.datasets.io.intensity import IntensityRange
from ga_plugin.evaluation.error_analysis import MIN_AREA_BY_SIZE, ErrorAnalysis
from ga_plugin.evaluation.miss_reasons import MissReason
from ga_plugin.utils.files import write_atomic
from ga_plugin.visualization.report_figures import build_error_figures, build_unlabeled_figures

# For each miss reason: its description, and the settings that address it.
MISS_REASON_TEXTS = {
    MissReason.NO_KEPT_CELL: (
        'The location mask has no cell at the center of the object.',
        'Increase model.rpn_head.max_kept, or decrease model.rpn_head.loc_filter_thr.',
    ),
    MissReason.NO_FITTING_ANCHOR: (
        'No anchor matches the position and shape of the object.',
        'For small objects, train with a larger --image-size or with --tile. For a plain RPN, run check-data.',
    ),
    MissReason.NO_PROPOSAL: (
        'An anchor matches the object, but no proposal does.',
        'Increase model.test_cfg.rpn.max_per_img and model.test_cfg.rpn.nms_pre.',
    ),
    MissReason.NO_CANDIDATE: (
        'No detection of any score matches the object.',
        'Train with more --epochs, or for small objects with a larger --image-size.',
    ),
    MissReason.WRONG_CLASS: (
        'The object is detected as another class.',
        'Check the labels of the confused classes. Add examples of them, or train with more --epochs.',
    ),
    MissReason.LOOSE_BOX: (
        'The detection has too low an IoU with the object, or also covers a neighboring object.',
        'Train with a larger --image-size. For overlapping objects, increase model.test_cfg.rcnn.nms.iou_threshold.',
    ),
    MissReason.LOW_SCORE: (
        'The object is localized, but the score of its class is below the threshold.',
        'Decrease --pred-score-thr, or train with more --epochs or more examples.',
    ),
}
MAX_CONFUSION_CLASSES = 20


@master_only
def write_report(
    path: Path,
    title: str,
    metrics: Mapping[str, float],
    analysis: ErrorAnalysis | None,
    curves_path: Path | None = None,
    intensity_range: IntensityRange | None = None,
) -> None:
    """Write the report to `path`.

    Args:
        title: The page's heading.
        metrics: The content of metrics.json.
        analysis: The matched detections, or None for a model that outputs only proposals.
        curves_path: The PNG file of the training curves, which is embedded if it exists.
        intensity_range: The range that maps 16-bit images to 8 bits.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, '.'),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters['percent'] = lambda value: f'{100 * value:.1f}' if value >= 0 else 'n/a'
    context = _build_analysis_context(analysis, intensity_range) if analysis else {}
    if curves_path and curves_path.is_file():
        context['curves_base64'] = base64.b64encode(curves_path.read_bytes()).decode()
    page = environment.get_template('report.html.jinja').render(title=title, metrics=metrics, **context)
    write_atomic(path, page.encode(errors='replace'))  # a file name can contain surrogate escapes


def _build_analysis_context(analysis: ErrorAnalysis, intensity_range: IntensityRange | None) -> dict[str, Any]:
    """Return the template variables of the error analysis sections."""
    class_names = analysis.classes
    gt_counts = analysis.gt_counts
    reason_counts = analysis.miss_counts  # [class, size, miss reason]; reason 0 counts the matched objects
    reasons = [reason for reason in MISS_REASON_TEXTS if reason_counts[..., reason].any()]
    sorted_labels = np.argsort(-gt_counts, kind='stable').tolist()
    counts_by_group = {
        'size': zip(MIN_AREA_BY_SIZE, reason_counts.sum(0), strict=True),
        'class': ((class_names[label], reason_counts[label].sum(0)) for label in sorted_labels),
    }
    valid_curves = analysis.pr_curves[gt_counts > 0]
    return {
        'score_thr': analysis.score_thr,
        'image_count': len(analysis.image_analyses),
        'class_rows': [
            (class_names[label], gt_counts[label], _format_pr_curve(analysis.pr_curves[label]))
            for label in sorted_labels
        ],
        'mean_pr_curve': _format_pr_curve(valid_curves.mean(0)) if len(valid_curves) else '',
        'miss_reasons': [(reason.name.lower(), *MISS_REASON_TEXTS[reason]) for reason in reasons],
        'miss_tables': {
            group: [(name, counts.sum(), counts[1:].sum(), counts[reasons]) for name, counts in rows if counts.any()]
            for group, rows in counts_by_group.items()
        },
        'confusion': _build_confusion_table(analysis, sorted_labels),
        'error_figures': build_error_figures(analysis.image_analyses, class_names, intensity_range),
        'unlabeled_figures': build_unlabeled_figures(analysis.image_analyses, class_names, intensity_range),
    }


def _build_confusion_table(analysis: ErrorAnalysis, sorted_labels: list[int]) -> dict[str, Any]:
    """Return the 'columns' (names) and the 'rows' (name, counts) of the confusion matrix.

    Classes after the first `MAX_CONFUSION_CLASSES` of `sorted_labels` share one row. Their correct and their
    misclassified detections get separate columns, so that merging hides no misclassification.
    """
    frequent_labels = sorted_labels[:MAX_CONFUSION_CLASSES]
    rare_labels = sorted_labels[MAX_CONFUSION_CLASSES:]
    class_names = [analysis.classes[label] for label in frequent_labels]
    row_names = [*class_names, 'background']
    column_names = row_names
    if rare_labels:
        row_names = [*class_names, 'other classes', 'background']
        column_names = [*class_names, 'other classes, correct', 'other classes, misclassified', 'background']
    row_inds = np.full(len(analysis.confusion_matrix), len(row_names) - 2)
    column_inds = np.full(len(analysis.confusion_matrix), len(column_names) - 2)
    for inds in (row_inds, column_inds):
        inds[frequent_labels] = range(len(frequent_labels))
        inds[-1] = -1
    counts = np.zeros((len(row_names), len(column_names)), int)
    np.add.at(counts, (row_inds[:, None], column_inds), analysis.confusion_matrix)
    if rare_labels:
        correct_count = analysis.confusion_matrix.diagonal()[rare_labels].sum()
        counts[-2, -3] += correct_count
        counts[-2, -2] -= correct_count
    return {'columns': column_names, 'rows': list(zip(row_names, counts, strict=True))}


def _format_pr_curve(precisions: NDArray[Any]) -> str:
    """Return SVG points in a 100x100 view box for `precisions` at evenly spaced recalls, or '' if undefined."""
    if precisions[0] < 0:
        return ''
    recalls = np.linspace(0, 1, len(precisions))
    return ' '.join(f'{100 * x:.3g},{100 * (1 - y):.3g}' for x, y in zip(recalls, precisions, strict=True))
