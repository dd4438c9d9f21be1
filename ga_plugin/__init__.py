"""Guided Anchoring for MMDetection.

Importing the package is cheap: mmengine imports `ga_plugin.registry`, and with it the components, when a
config first names a `ga_plugin.` type.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ga_plugin.utils.compat import accept_mmcv_2_2, provide_missing_mmcv_ops

if TYPE_CHECKING:
    from ga_plugin.apis.detector import Detector
    from ga_plugin.apis.train_detector import train_detector
    from ga_plugin.datasets.proposal_files import read_proposals
    from ga_plugin.models.dense_heads.guided_rpn_head import GuidedAnchorHead
    from ga_plugin.models.task_modules.anchor_generator import AnchorGenerator
    from ga_plugin.models.task_modules.assigners import MaskedRPNAssigner

__version__ = '0.2.0'
__all__ = ['AnchorGenerator', 'Detector', 'GuidedAnchorHead', 'MaskedRPNAssigner', 'read_proposals', 'train_detector']

_MODULE_BY_EXPORT = {
    'AnchorGenerator': 'models.task_modules.anchor_generator',
    'Detector': 'apis.detector',
    'GuidedAnchorHead': 'models.dense_heads.guided_rpn_head',
    'MaskedRPNAssigner': 'models.task_modules.assigners',
    'read_proposals': 'datasets.proposal_files',
    'train_detector': 'apis.train_detector',
}

provide_missing_mmcv_ops()
accept_mmcv_2_2()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'ga_plugin.{_MODULE_BY_EXPORT[name]}'), name)
