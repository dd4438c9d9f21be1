import base64
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch

from ga_plugin import Detector
from ga_plugin.checkpoint.io import read_checkpoint
from ga_plugin.visualization.curves import group_curves
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli


class ParsedPage(HTMLParser):
    """The tags, the URLs and event handlers, and the text nodes of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.texts = []
        self.feed(Path(path).read_text('utf-8'))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ('href', 'src') or name.startswith('on')]

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_the_report_is_self_contained_and_shows_the_metrics_of_the_model(trained_dir):
    page = ParsedPage(trained_dir / 'report.html')
    metrics = read_metrics(trained_dir)
    *image_links, curves_link = page.links
    assert image_links
    assert all(link.startswith('data:image/jpeg;base64,') for link in image_links)
    assert (
        curves_link == 'data:image/png;base64,' + base64.b64encode((trained_dir / 'curves.png').read_bytes()).decode()
    )
    assert {'Training', 'Confusion matrix', 'Images with the most errors', 'ground truth, missed'} <= {*page.texts}
    history = read_checkpoint(get_last_checkpoint(trained_dir))['message_hub']['runtime_info']['curves']
    assert 'loss_rpn_loc' in group_curves(history)['Losses']
    row = page.texts[page.texts.index('ellipse') :]
    percentages = [f'{100 * metrics[f"class/ellipse/{name}"]:.1f}' for name in ('AP', 'precision', 'recall')]
    assert [*filter(None, row)][1:5] == ['4', *percentages]
    mean_ap = sum(metrics[f'class/{name}/AP'] for name in ('rectangle', 'ellipse', 'triangle')) / 3
    assert mean_ap == pytest.approx(metrics['coco/bbox_mAP'])
    assert Detector(trained_dir).score_thr == metrics['best_f1/score_thr'] != 0.3


def test_names_are_escaped_and_the_console_output_is_short(shapes, capsys):
    name = '<script>[b]鱼{{7*7}}'
    work_dir = 'a run; rm'
    Path('data').mkdir()
    for split in ('train', 'val'):
        content = json.loads((shapes / f'{split}.json').read_text())
        content['categories'][0]['name'] = name
        for image in content['images']:
            Path('data', f'"><i onload=x>{image["file_name"]}').symlink_to(shapes / 'images' / image['file_name'])
            image['file_name'] = f'"><i onload=x>{image["file_name"]}'
        Path(f'data/{split}.json').write_text(json.dumps(content))
    assert run_cli('train', SMALL_CONFIG, '--data', 'data', '--work-dir', work_dir, '--epochs', 2) == 0
    page = ParsedPage(f'{work_dir}/report.html')
    out, err = capsys.readouterr()
    assert name in page.texts
    assert not page.tags & {'script', 'i'}
    assert any(text.startswith('"><i onload=x>') for text in page.texts)

    lines = out.splitlines()
    assert len(lines) < 35
    assert err == ''
    assert len(re.findall(r'^Step \d of 4: AP ', out, re.MULTILINE)) == 2
    assert any(line.startswith(name) for line in lines)
    assert work_dir in shlex.split(lines[-1])
    (log_path,) = Path(work_dir).glob('*/*.log')
    (scalars_path,) = Path(work_dir).glob('*/vis_data/scalars.json')
    assert 'Epoch(train)' in log_path.read_text()
    assert 'Epoch(train)' not in out
    assert 'coco/bbox_mAP' in json.loads(scalars_path.read_text().splitlines()[-1])
    assert run_cli('test', work_dir, '--verbose') == 0
    assert 'Epoch(test)' in capsys.readouterr().out


def make_bias_shift(key, offsets):
    """Return a function that adds `offsets` to the tensor `key` of a state_dict, in place."""
    return lambda state_dict: state_dict[key].add_(torch.tensor(offsets))


def test_swapped_classes_give_the_same_count_as_a_miss_reason_and_in_the_confusion_matrix(trained_dir, shapes):
    checkpoint = read_checkpoint(get_last_checkpoint(trained_dir))
    state_dict = checkpoint['state_dict']
    for name in ('roi_head.bbox_head.fc_cls.weight', 'roi_head.bbox_head.fc_cls.bias'):
        state_dict[name] = state_dict[name][[1, 2, 0, 3]]
    torch.save(checkpoint, 'swapped.pth')
    assert run_cli('test', 'swapped.pth', '--data', shapes, '--split', 'train', '--work-dir', 'out') == 0
    table = Path('out/report.html').read_text('utf-8').split('id="confusion"')[1].split('</table>')[0]
    confusion = np.reshape([int(count or 0) for count in re.findall(r'<td[^>]*>(\d*)', table)], (4, 4))
    correct_count = confusion[:3, :3].trace()
    wrong_class_count = confusion[:3, :3].sum() - correct_count
    missed_count = confusion[:3].sum() - correct_count
    assert read_metrics('out')['missed/wrong_class'] == pytest.approx(wrong_class_count / missed_count)
    assert wrong_class_count > missed_count / 4  # the briefly trained model scores the rest below the threshold


@pytest.mark.parametrize(
    ('miss_reason', 'corrupt', 'options'),
    [
        ('no_kept_cell', None, ['model.rpn_head.min_kept=0', 'model.rpn_head.loc_filter_thr=1']),
        ('no_fitting_anchor', make_bias_shift('rpn_head.conv_shape.bias', [-6, -6]), []),
        ('no_proposal', make_bias_shift('rpn_head.conv_reg.bias', [0, 0, 12, 12]), []),
        ('loose_box', make_bias_shift('roi_head.bbox_head.fc_reg.bias', [0, 0, 3, 3] * 3), []),
        ('low_score', make_bias_shift('roi_head.bbox_head.fc_cls.bias', [0, 0, 0, 30]), []),
    ],
)
def test_an_injected_error_is_attributed_to_its_stage(trained_dir, shapes, miss_reason, corrupt, options):
    checkpoint = read_checkpoint(get_last_checkpoint(trained_dir))
    if corrupt:
        corrupt(checkpoint['state_dict'])
    torch.save(checkpoint, 'corrupted.pth')
    flags = ['--data', shapes, '--split', 'train', '--work-dir', 'out', '--cfg-options', 'log_level=ERROR', *options]
    assert run_cli('test', 'corrupted.pth', *flags) == 0
    assert read_metrics('out')[f'missed/{miss_reason}'] > 0.5
    assert any(
        text.startswith(miss_reason.replace('_', ' ').capitalize()) for text in ParsedPage('out/report.html').texts
    )
