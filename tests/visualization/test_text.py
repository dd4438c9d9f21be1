"""Class names are rendered literally, in any script."""

import json
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from ga_plugin.visualization.detections import LabeledBox, draw_boxes
from tests.cli.commands import run_cli


def test_two_chinese_names_are_not_drawn_as_placeholder_glyphs():
    def render_label(name):
        return np.asarray(draw_boxes(np.zeros((100, 200, 3), np.uint8), [LabeledBox((20, 40, 90, 90), 0, name, 0.5)]))

    assert not np.array_equal(render_label('鲨鱼'), render_label('企鹅'))


def test_plots_accept_dollar_signs_and_chinese_names():
    Path('data/images').mkdir(parents=True)
    Image.new('RGB', (64, 64)).save('data/images/a.png')
    content = dict(
        images=[dict(id=1, file_name='a.png')],
        categories=[dict(id=1, name='$5_$10'), dict(id=2, name='鲨鱼')],
        annotations=[dict(image_id=1, category_id=label, bbox=[4, 4, 30, 20]) for label in (1, 2)],
    )
    for split in ('train', 'val'):
        Path(f'data/{split}.json').write_text(json.dumps(content))
    with warnings.catch_warnings():
        warnings.filterwarnings('error', 'Glyph')
        assert run_cli('check-data', 'compact/rpn_r18_fpn.py', '--data', 'data', '--out-dir', 'out') == 0
