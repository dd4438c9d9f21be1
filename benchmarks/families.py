"""Run one training step and one test step of each of MMDetection's two-stage families, with the guided head.

python benchmarks/families.py
"""

import warnings
from pathlib import Path

import numpy as np
import torch

import ga_plugin  # noqa: F401  (first, so that MMDetection loads with mmcv-lite)

# isort: split
import mmdet
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData, PixelData

from ga_plugin.utils.config_tree import iter_nested_dicts

IMAGE_SIZE = 128


def find_two_stage_config(family_dir: Path) -> Config | None:
    """Return the simplest two-stage config in `family_dir`: ResNet-50 first, then the shortest name."""
    for path in sorted(family_dir.glob('*.py'), key=lambda path: ('r50' not in path.name, len(path.name), path.name)):
        text = path.read_text()
        if 'rcnn' in path.name or any(keyword in text for keyword in ('rpn_head', 'rcnn', 'htc')):
            config = Config.fromfile(path, import_custom_modules=False)
            if all(config.get('model', {}).get(key) for key in ('rpn_head', 'roi_head')):
                return config
    return None


def build_batch() -> dict:
    shape = (IMAGE_SIZE, IMAGE_SIZE)
    metainfo = dict.fromkeys(('img_shape', 'ori_shape'), shape) | {'scale_factor': (1.0, 1.0)}
    gt_instances = InstanceData(bboxes=torch.tensor([[10.0, 10, 90, 70]]), labels=torch.tensor([0]))
    gt_instances.masks = BitmapMasks(np.ones((1, *shape), np.uint8), *shape)
    gt_sem_seg = PixelData(sem_seg=torch.zeros(1, *shape, dtype=torch.long))
    data_samples = [
        DetDataSample(metainfo=metainfo, gt_instances=gt_instances.clone(), gt_sem_seg=gt_sem_seg.clone())
        for _ in range(2)
    ]
    return {'inputs': list(torch.randint(255, (2, 3, *shape), dtype=torch.uint8)), 'data_samples': data_samples}


def check_guided_head(config: Config) -> str:
    """Replace the `rpn_head` of `config` with the guided head, run both steps, and return the status."""
    head_cfg = config.model.rpn_head
    head_cfg = head_cfg.stages[0] if 'stages' in head_cfg else head_cfg
    strides = next(node['strides'] for node in iter_nested_dicts(head_cfg) if 'strides' in node)
    config.model.rpn_head = {'type': 'ga_plugin.GuidedAnchorHead', 'in_channels': head_cfg.in_channels}
    config.model.rpn_head.anchor_generator = {'strides': strides}
    for node in iter_nested_dicts(config.model):  # fewer RoIs only save time
        node.update({key: 8 for key in ('max_per_img', 'num') if key in node})
    model = revert_sync_batchnorm(MODELS.build(config.model))
    loss, _ = model.parse_losses(model(**model.data_preprocessor(build_batch(), True), mode='loss'))
    gradients = torch.autograd.grad(loss, list(model.rpn_head.parameters()))
    if not all(gradient.isfinite().all() for gradient in gradients):
        return 'its gradients are not finite'
    with torch.no_grad():
        model.eval().test_step(build_batch())
    return 'works'


if __name__ == '__main__':
    warnings.simplefilter('ignore')
    MMLogger.get_current_instance().setLevel('ERROR')
    init_default_scope('mmdet')
    for family in sorted((Path(mmdet.__file__).parent / '.mim/configs').glob('[a-z]*/')):
        try:
            if config := find_two_stage_config(family):
                print(f'{family.name}: {check_guided_head(config)}', flush=True)
        except Exception as error:  # report the failure, and continue with the next family
            first_line = str(error).partition('\n')[0]
            print(f'{family.name}: {type(error).__name__}: {first_line[:150]}', flush=True)
