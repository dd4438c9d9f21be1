"""Match the class-specific rows of a checkpoint's output layers to a model's classes by name.

Shape letters: G groups (a dense head's anchors per cell, else 1), C classes, B background channels, W rows per class.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# The attribute names of the classification layers of MMDetection's heads and ours.
CLASSIFIER_NAMES = ('fc_cls', 'retina_cls', 'conv_cls', 'atss_cls', 'gfl_cls')


@dataclass(frozen=True)
class ClassLayer:
    """An output layer whose rows have the layout [G, C + B, W]."""

    name: str  # its prefix in the state dict
    group_count: int = 1
    background_count: int = 0
    rows_per_class: int = 1

    def get_row_indices(self, class_count: int) -> Tensor:
        """Return the index of each row as [G, C + B, W], for C = `class_count`."""
        shape = (self.group_count, class_count + self.background_count, self.rows_per_class)
        return torch.arange(torch.Size(shape).numel()).view(shape)


def find_class_layers(model: nn.Module) -> Iterator[ClassLayer]:
    """Yield the class-specific classification, box and mask layers of a detector. An `rpn_head` has none."""
    head: Any
    for prefix, head in model.named_modules():
        if prefix.startswith('rpn_head') or not getattr(head, 'num_classes', None):
            continue
        for name, layer in head.named_children():
            if not isinstance(layer, nn.Linear | nn.Conv2d):
                continue
            row_count = layer.weight.shape[0]
            if name in CLASSIFIER_NAMES:
                group_size = getattr(head, 'cls_out_channels', row_count)
                yield ClassLayer(f'{prefix}.{name}', row_count // group_size, group_size - head.num_classes)
            elif name == 'fc_reg' and not getattr(head, 'reg_class_agnostic', True):
                yield ClassLayer(f'{prefix}.{name}', rows_per_class=row_count // head.num_classes)
            elif name == 'conv_logits' and not getattr(head, 'class_agnostic', True):
                yield ClassLayer(f'{prefix}.{name}')


def remap_class_layers(
    model: nn.Module, classes: Sequence[str], saved_weights: Mapping[str, Tensor], saved_classes: Sequence[str]
) -> dict[str, Tensor]:
    """Return the checkpoint's class-specific tensors, rearranged for `model`.

    A class in both lists and the background get their saved rows. A new class keeps the rows that `model` has now.
    A saved tensor with another layout, such as another anchor count, is omitted from the result.

    Args:
        model: An initialized detector.
        classes: Its class names, by label.
        saved_weights: The checkpoint's state dict.
        saved_classes: The checkpoint's class names, by label.
    """
    saved_labels = {name: label for label, name in enumerate(saved_classes)}
    target_labels = [label for label, name in enumerate(classes) if name in saved_labels]
    source_labels = [saved_labels[classes[label]] for label in target_labels]
    initial_weights = model.state_dict()
    remapped = {}
    for layer in find_class_layers(model):
        background = range(-layer.background_count, 0)
        saved_rows = layer.get_row_indices(len(saved_classes))
        source_rows = saved_rows[:, [*source_labels, *background]]
        target_rows = layer.get_row_indices(len(classes))[:, [*target_labels, *background]]
        for key in (f'{layer.name}.weight', f'{layer.name}.bias'):
            if key not in initial_weights or key not in saved_weights:
                continue
            if saved_weights[key].shape != (saved_rows.numel(), *initial_weights[key].shape[1:]):
                continue
            tensor = initial_weights[key].to('cpu', copy=True)
            tensor[target_rows] = saved_weights[key][source_rows].to(tensor)
            remapped[key] = tensor
    return remapped
