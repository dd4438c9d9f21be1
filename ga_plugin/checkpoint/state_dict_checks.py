"""Check a state dict against a model. mmengine only warns about a mismatch, and then runs on random weights."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmdet.models import RPN
from torch import Tensor, nn

from ga_plugin.checkpoint.io import IMPORT_HINT, Checkpoint, get_saved_classes
from ga_plugin.errors import InputError
from ga_plugin.models.dense_heads.base_guided_head import GuidedHead
from ga_plugin.models.roi_heads.cell_origins import CELL_ORIGINS_KEY

# Their shapes depend on the number of classes, which a new dataset may change.
CLASS_LAYERS = ('.fc_cls.', '.fc_reg.', '.conv_logits.')
OPTIONAL_KEYS = ('num_batches_tracked', CELL_ORIGINS_KEY)  # a module that loads without them has a default


class IncompatibleKey(NamedTuple):
    name: str
    is_shape_mismatch: bool  # otherwise the key is missing or unexpected
    description: str


def check_state_dict(model: nn.Module, checkpoint: Checkpoint, path: str | Path) -> None:
    """Raise an `InputError` unless `checkpoint`, read from `path`, has all the weights of `model`."""
    _check_location_sign(model, checkpoint, path)
    if mismatch := next(_find_incompatible_keys(model, checkpoint['state_dict']), None):
        raise InputError(f'{path} does not fit this config: {mismatch.description}.')


def check_initial_weights(model: nn.Module, checkpoint: Checkpoint, path: str | Path) -> None:
    """Check `checkpoint` for `load_from`: the backbone must match; the neck and RoI head may be new, not resized."""
    _check_location_sign(model, checkpoint, path)
    for name, is_shape_mismatch, description in _find_incompatible_keys(model, checkpoint['state_dict']):
        is_class_layer = any(layer_name in name for layer_name in CLASS_LAYERS)
        is_resized = is_shape_mismatch and name.startswith(('neck.', 'roi_head.')) and not is_class_layer
        if is_resized or name.startswith('backbone.'):
            raise InputError(f'{path} is of another architecture: {description}.')


def check_classes(classes: Sequence[str] | None, checkpoint: Checkpoint, path: str | Path) -> None:
    """Raise an `InputError` if `checkpoint`, read from `path`, stores class names that differ from `classes`."""
    saved_classes = get_saved_classes(checkpoint)
    if saved_classes and classes and list(saved_classes) != list(classes):
        raise InputError(
            f"{path} was trained on other classes than the config's: {list(saved_classes)}, not {list(classes)}. "
            'Pass its dataset with --data.'
        )


def _find_incompatible_keys(model: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[IncompatibleKey]:
    expected_weights = model.state_dict()
    if isinstance(model, RPN):  # which also loads the first stage of a two-stage detector
        weights = {re.sub('^rpn_head', 'bbox_head', name): value for name, value in weights.items()}
    for name, value in expected_weights.items():
        if name not in weights and not name.endswith(OPTIONAL_KEYS):
            yield IncompatibleKey(name, False, f"it has no '{name}'")
        elif weights.get(name, value).shape != value.shape:
            yield IncompatibleKey(
                name, True, f"'{name}' has shape {list(weights[name].shape)}; expected {list(value.shape)}"
            )
    # An unused top-level module is harmless, such as the RoI head for an RPN. An unexpected key in a used one is not.
    module_names = {name.partition('.')[0] for name in expected_weights}
    for name in weights:
        if name not in expected_weights and name.partition('.')[0] in module_names and not name.endswith(OPTIONAL_KEYS):
            yield IncompatibleKey(name, False, f"it has the unexpected key '{name}'")


def _check_location_sign(model: nn.Module, checkpoint: Checkpoint, path: str | Path) -> None:
    """The weights of MMDetection's guided head fit ours, but its inverted location map would mask out the objects."""
    meta = checkpoint['meta']
    is_guided = any(isinstance(module, GuidedHead) for module in model.modules())
    if is_guided and re.search('GARPNHead|GARetinaHead', f'{meta.get("cfg")} {meta.get("config")}'):
        raise InputError(f"{path} is from MMDetection's guided head, whose map may be inverted: {IMPORT_HINT}")
