"""Run a CLI command in the test process, and read its outputs."""

import json
from pathlib import Path

from ga_plugin.cli import main

SMALL_IMAGE_OPTIONS = [
    'model.backbone.init_cfg=None',
    'train_dataloader.dataset.pipeline.2.scale=(96,96)',
    'val_dataloader.dataset.pipeline.1.scale=(96,96)',
    'train_dataloader.num_workers=0',
    'val_dataloader.num_workers=0',
]


def run_cli(*arguments):
    """Run `ga-plugin` with `arguments`, and return its exit code."""
    return main([str(argument) for argument in arguments])


def read_metrics(work_dir):
    return json.loads(Path(work_dir, 'metrics.json').read_text())


def get_last_checkpoint(work_dir):
    return Path(Path(work_dir, 'last_checkpoint').read_text())
