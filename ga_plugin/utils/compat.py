"""Every patch of another library. Each does something that the library has no API for.

`mmdet.models` cannot even be imported without `mmcv._ext`. With mmcv-lite, which lacks that module, a fallback
implements the operators of RetinaNet and the R-CNN family with torchvision. A compiled mmcv is not patched.
"""

from __future__ import annotations

import copy
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ga_plugin.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

EXTENSION_NAME = 'mmcv._ext'
AVG_POOL_MODE = 1  # mmcv's code for RoIAlign(pool_mode='avg')
_PILLOW_LIMIT_LOCK = threading.RLock()


class _FallbackExtension(ModuleType):
    """Replaces `mmcv._ext`. It imports torch lazily, so that `import ga_plugin` stays fast."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith('__'):
            raise AttributeError(name)

        def raise_missing_operator(*args: Any, **kwargs: Any) -> None:
            raise InputError(f"This config uses mmcv's compiled operator '{name}', which mmcv-lite does not have.")

        return raise_missing_operator

    def nms(self, boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        return nms(boxes.float() + boxes.new_tensor([0, 0, offset, offset]), scores.float(), iou_threshold)

    def roi_align_forward(self, features: Tensor, rois: Tensor, output: Tensor, *_: Tensor, **options: Any) -> None:
        output.copy_(self._compute_roi_align(features, rois, options))

    def roi_align_backward(self, grad_output: Tensor, rois: Tensor, *buffers: Tensor, **options: Any) -> None:
        import torch

        grad_input = buffers[-1]
        with torch.enable_grad():
            # RoIAlign is linear, so its gradient is the same at any input.
            features = torch.zeros_like(grad_input, requires_grad=True)
            grad_input.copy_(
                torch.autograd.grad(self._compute_roi_align(features, rois, options), features, grad_output)[0]
            )

    def sigmoid_focal_loss_forward(
        self, logits: Tensor, labels: Tensor, _: Tensor, out: Tensor, **options: Any
    ) -> None:
        out.copy_(self._compute_focal_loss(logits, labels, options))

    def sigmoid_focal_loss_backward(
        self, logits: Tensor, labels: Tensor, _: Tensor, out: Tensor, **options: Any
    ) -> None:
        import torch

        with torch.enable_grad():
            logits = logits.detach().requires_grad_()
            out.copy_(torch.autograd.grad(self._compute_focal_loss(logits, labels, options).sum(), logits)[0])

    def _compute_focal_loss(self, logits: Tensor, labels: Tensor, options: dict[str, Any]) -> Tensor:
        """The CUDA path of MMDetection's FocalLoss, without class weights. For [N, C] logits, label C is background."""
        from torch.nn.functional import one_hot
        from torchvision.ops import sigmoid_focal_loss

        return sigmoid_focal_loss(logits.float(), one_hot(labels, logits.shape[1] + 1)[:, :-1].float(), **options)

    def _compute_roi_align(self, features: Tensor, rois: Tensor, options: dict[str, Any]) -> Tensor:
        from torchvision.ops import roi_align

        if options['pool_mode'] != AVG_POOL_MODE:
            raise InputError("RoIAlign with pool_mode='max' needs a compiled mmcv; mmcv-lite has only 'avg'.")
        size = options['aligned_height'], options['aligned_width']
        return roi_align(features, rois, size, options['spatial_scale'], options['sampling_ratio'], options['aligned'])


def provide_missing_mmcv_ops() -> None:
    """Register the fallback as `mmcv._ext` if the installed mmcv has no compiled extension."""
    mmcv = find_spec('mmcv')
    if (
        mmcv is None
        or EXTENSION_NAME in sys.modules
        or PathFinder.find_spec(EXTENSION_NAME, mmcv.submodule_search_locations)
    ):
        return
    extension = _FallbackExtension(EXTENSION_NAME)
    # With no loader, mmengine and mmcv still report that the compiled operators are absent.
    extension.__spec__ = ModuleSpec(EXTENSION_NAME, loader=None)
    sys.modules[EXTENSION_NAME] = extension


def accept_mmcv_2_2() -> None:
    """MMDetection 3.3 asserts that mmcv is older than 2.2, which was released later and works with it."""
    spec = find_spec('mmcv')
    if 'mmdet' in sys.modules or not (spec and spec.origin and find_spec('mmdet')):
        return
    if "__version__ = '2.2." in Path(spec.origin).with_name('version.py').read_text('utf-8'):
        mmcv = import_module('mmcv')
        try:
            import_module('mmdet')  # a fork, or a copy with an edited version limit, needs no patch
        except AssertionError:
            with _patch_attribute(mmcv, '__version__', '2.1.0'):
                import_module('mmdet')


def ignore_unsupported_fused_option() -> None:
    """Before PyTorch 2.4, an optimizer raises an error for `fused=True` unless its parameters are on a CUDA device.

    A config cannot depend on the version or the device, so mmengine's constructor drops the option in that case.
    """
    import torch

    if torch.__version__ >= '2.4':
        return
    from mmengine.optim import DefaultOptimWrapperConstructor

    build_optim_wrapper = DefaultOptimWrapperConstructor.__call__

    def build_with_supported_options(constructor: Any, model: Any) -> Any:
        if not all(parameter.is_cuda for parameter in model.parameters()):
            options = constructor.optimizer_cfg
            constructor.optimizer_cfg = {key: value for key, value in options.items() if key != 'fused'}
        return build_optim_wrapper(constructor, model)

    DefaultOptimWrapperConstructor.__call__ = build_with_supported_options


def prefer_huge_pages() -> None:
    """Without huge pages, page faults on new feature maps take a sixth of a large step on Linux.

    PyTorch's only switch for them is this variable, which it reads once.
    """
    os.environ.setdefault('THP_MEM_ALLOC_ENABLE', '1')


@contextmanager
def _patch_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    original_value = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original_value)


@contextmanager
def disable_pillow_pixel_limit() -> Iterator[None]:
    """Pillow's limit is below the size of an aerial image, and is one setting for all threads of the process."""
    from PIL import Image

    with _PILLOW_LIMIT_LOCK, _patch_attribute(Image, 'MAX_IMAGE_PIXELS', None):
        yield


@contextmanager
def patch_torch_load(load: Callable[..., Any]) -> Iterator[None]:
    """Replace `torch.load` with `load`. mmengine and torch.hub call it directly, without restricting the pickle."""
    import torch

    with _patch_attribute(torch, 'load', load):
        yield


@contextmanager
def patch_base_config_lookup(find_base: Callable[[str, str], str | None]) -> Iterator[None]:
    """Resolve `_base_` entries with `find_base(name, config_file)`. mmengine resolves only OpenMMLab's packages.

    It finds those through `pkg_resources`, which setuptools 82 dropped, so they are looked up here too.
    """
    from mmengine.config import Config

    get_original_path = Config._get_cfg_path

    def get_config_path(name: str, config_file: str) -> Any:
        if base_path := find_base(name, config_file):
            return base_path, None
        package, separator, relative_path = name.partition('::')
        spec = find_spec(package) if separator else None
        if spec and spec.origin:
            scope = None if package == 'mmdet' else package
            return str(Path(spec.origin).parent / '.mim/configs' / relative_path), scope
        return get_original_path(name, config_file)

    with _patch_attribute(Config, '_get_cfg_path', staticmethod(get_config_path)):
        yield


def run_masked_convolutions_densely(head: Any) -> None:
    """The masked convolutions of MMDetection's guided head have no CPU kernel."""
    from torch import nn

    for conv in (head.conv_cls, head.conv_reg):
        conv.forward = partial(lambda layer, x, mask: nn.Conv2d.forward(layer, x), conv)


def copy_without_code_formatting(config: Any) -> Any:
    """Return a copy of an mmengine `config` with `format_python_code=False`, which only its constructor can set."""
    config = copy.copy(config)
    vars(config)['_format_python_code'] = False
    return config


def shut_down_workers(dataloader: Any) -> None:
    """Stop the persistent workers of a PyTorch `dataloader`, which has no public method for that."""
    iterator = getattr(dataloader, '_iterator', None)
    if iterator is not None:
        iterator._shutdown_workers()


@contextmanager
def discard_new_global_instances() -> Iterator[None]:
    """Close and forget the loggers, visualizers, message hubs and scopes that mmengine caches during the block."""
    from mmengine.logging import MMLogger
    from mmengine.utils import ManagerMixin
    from mmengine.visualization import Visualizer

    previous_names = {cls: set(cls._instance_dict) for cls in _list_subclasses(ManagerMixin)}
    try:
        yield
    finally:
        new_instances = {
            cls._instance_dict.pop(name)
            for cls in _list_subclasses(ManagerMixin)
            for name in set(cls._instance_dict) - previous_names.get(cls, set())
        }
        for instance in new_instances:
            if isinstance(instance, Visualizer):
                instance.close()
            elif isinstance(instance, MMLogger):
                for handler in instance.handlers:
                    handler.close()


def _list_subclasses(cls: type) -> list[Any]:
    children: list[type] = cls.__subclasses__()
    return [descendant for child in children for descendant in (child, *_list_subclasses(child))]
