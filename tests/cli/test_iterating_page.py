"""Run the code of docs/iterating.md as written: the commands in this process, and the Python in a Jupyter kernel."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

from jupyter_client.manager import run_kernel

from ga_plugin.config import loading
from ga_plugin.datasets.shapes_dataset import write_shapes
from tests.cli.commands import read_metrics, run_cli

PAGE = Path(__file__).parents[2] / 'docs/iterating.md'
# Replaces the packaged fast preset's network and schedule, so that nothing is downloaded.
SMALL_FAST_PRESET = """
model.backbone = dict(model_name='test_resnet.r160_in1k', pretrained=False)
model.neck = dict(out_channels=32)
for loader, index in ((_base_.train_dataloader, 2), (_base_.val_dataloader, 1), (_base_.test_dataloader, 1)):
    loader.dataset.pipeline[index].scale = (96, 96)
    loader.num_workers = 0
del loader, index
train_cfg = dict(max_epochs=2)
auto_scale_epochs = dict(enable=False)
"""


def list_code_blocks(language):
    return re.findall(f'```{language}\n(.*?)```', PAGE.read_text('utf-8'), re.DOTALL)


def run_shell_block(block):
    for line in block.replace('\\\n', ' ').splitlines():
        program, *arguments = shlex.split(line)
        assert program == 'ga-plugin'
        assert run_cli(*arguments) == 0


def run_notebook_cell(client, code):
    messages = []
    reply = client.execute_interactive(code, output_hook=messages.append, timeout=300)
    assert reply['content']['status'] == 'ok', '\n'.join(reply['content']['traceback'])
    return messages


def test_the_page_runs_from_prelabels_to_the_comparison(shapes, monkeypatch, capsys):
    config_root = Path(shutil.copytree(loading.get_packaged_config_root(), 'packaged')).absolute()
    with (config_root / 'presets/fast.py').open('a') as file:
        file.write(SMALL_FAST_PRESET)
    monkeypatch.setattr(loading, 'get_packaged_config_root', lambda: config_root)
    shutil.copytree(shapes, 'export')
    write_shapes(Path('gt.json'), Path('new_images'), num_images=10, seed=2)
    first_round, second_round, early_stopping, tracking = list_code_blocks('sh')

    run_shell_block(first_round)
    shutil.copytree('prelabels/coco', 'corrected')
    gt_content = json.loads(Path('gt.json').read_text())
    gt_content['categories'].append(dict(id=9, name='square'))
    gt_content['annotations'] += [
        dict(image_id=image['id'], category_id=9, bbox=[0, 0, 30, 30]) for image in gt_content['images']
    ]
    for annotation_id, annotation in enumerate(gt_content['annotations']):
        annotation['id'] = annotation_id
    Path('corrected/annotations/instances_default.json').write_text(json.dumps(gt_content))
    run_shell_block(second_round)

    assert 'not evaluated' in capsys.readouterr().out
    with open('comparison/comparison.csv', newline='') as file:
        aps = {(row['class'], row['model']): row['AP'] for row in csv.DictReader(file)}
    assert aps['square', 'run1'] == ''
    for name in ('square', 'rectangle', 'ellipse', 'triangle'):  # the comparison's images are run2's validation set
        assert abs(float(aps[name, 'run2']) - read_metrics('run2')[f'class/{name}/AP']) < 1e-6
    assert Path('comparison/comparison.png').is_file()

    (python_block,) = list_code_blocks('python')
    with run_kernel() as client:
        setup = f'from ga_plugin.config import loading; loading.get_packaged_config_root = lambda: {config_root!r}'
        run_notebook_cell(client, 'import tqdm.auto')  # It warns once in a kernel without ipywidgets.
        run_notebook_cell(client, f'from pathlib import *; {setup}')
        messages = run_notebook_cell(client, python_block)
    printed_lines = ''.join(message['content'].get('text', '') for message in messages).splitlines()
    assert sum(line.startswith('new_images') for line in printed_lines) == 10
    assert str(read_metrics('run1')['coco/bbox_mAP']) in printed_lines
    bars = [message['content']['data'] for message in messages if message['msg_type'] == 'update_display_data']
    assert any('Training' in bar['text/html'] for bar in bars)
    assert not [message['content']['text'] for message in messages if message['content'].get('name') == 'stderr']
    assert read_metrics('run3') == read_metrics('run2')

    run_shell_block(early_stopping)
    run_shell_block(tracking)
    assert list(Path('tracked').glob('*/vis_data/events.out.tfevents.*'))
