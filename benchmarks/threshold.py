"""Plot a trained model's recall and location mask ratio against loc_filter_thr, with min_kept=0 and max_kept=1.

python benchmarks/threshold.py CONFIG CHECKPOINT DATA_DIR OUTPUT.png
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ga_plugin.apis.test import evaluate
from ga_plugin.config.options import Options
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.data_source import DataSource
from ga_plugin.utils.markdown import format_markdown_table
from ga_plugin.visualization.style import MARKERS, create_figure, get_color

LOC_FILTER_THRS = (0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
METRIC_NAMES = ('kept', 'AR@100', 'AR@300', 'AR@1000')


def evaluate_threshold(config: str, checkpoint: Path, data_dir: Path, loc_filter_thr: float) -> list[float]:
    """Return the values of `METRIC_NAMES` in percent."""
    head_options = (f'loc_filter_thr={loc_filter_thr}', 'min_kept=0', 'max_kept=1')
    cfg_options = [*(f'model.rpn_head.{option}' for option in head_options), 'log_level=ERROR']
    with TemporaryDirectory() as work_dir:
        options = Options([DataSource(data_dir)], cfg_options=cfg_options, work_dir=Path(work_dir))
        metrics = evaluate(TrainedModel(config, checkpoint), options).metrics
    return [100 * metrics[f'proposal/{name}'] for name in METRIC_NAMES]


def main(config: str, checkpoint: str, data_dir: str, output_path: str) -> None:
    rows = {thr: evaluate_threshold(config, Path(checkpoint), Path(data_dir), thr) for thr in LOC_FILTER_THRS}
    text_rows = [[str(thr), *(f'{value:.1f}' for value in values)] for thr, values in rows.items()]
    print(format_markdown_table([['threshold', *METRIC_NAMES], *text_rows]), end='')
    with create_figure(Path(output_path), 8, 4) as figure:
        axes = figure.subplots()
        for index, name in enumerate(METRIC_NAMES):
            values = [row[index] for row in rows.values()]
            axes.plot(LOC_FILTER_THRS, values, color=get_color(index), marker=MARKERS[index], label=name)
        axes.set(xlabel='location threshold', ylabel='%', title='Recall and the fraction of cells kept')
        figure.legend(loc='outside right upper')


if __name__ == '__main__':
    main(*sys.argv[1:])
