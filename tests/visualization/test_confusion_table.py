import re
from pathlib import Path

import numpy as np

from ga_plugin.evaluation.error_analysis import ErrorAnalysis
from ga_plugin.visualization.report import write_report
from tests.evaluation.test_error_analysis import make_bbox, make_image_result


def test_merged_rare_classes_show_their_misclassifications_separately():
    gt_rows = [[*make_bbox(label), label, 0] for label in range(23)]
    detection_rows = [[*make_bbox(label), 0.9, label] for label in range(22)] + [[*make_bbox(22), 0.95, 21]]
    class_names = [f'class_{label}' for label in range(23)]
    analysis = ErrorAnalysis([make_image_result(gt_rows, detection_rows)], class_names, np.ones((10, 101, 23)))
    write_report(Path('report.html'), 'title', analysis.compute_metrics(), analysis)
    page = Path('report.html').read_text('utf-8')
    assert re.findall(r'"vertical">([^<\n]*)', page)[-3:] == [
        'other classes, correct',
        'other classes, misclassified',
        'background',
    ]
    (row,) = re.findall(r'<tr><th>other classes<.*', page)
    assert re.findall(r'">(\d*)', row)[-3:] == ['2', '1', '']
