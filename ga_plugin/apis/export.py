"""Export a detector to an ONNX file."""

import copy
import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch

from ga_plugin.checkpoint.onnx_metadata import build_onnx_metadata
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.image_size import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE, get_image_size
from ga_plugin.config.options import CfgOptions, Options
from ga_plugin.config.resolution import resolve_inference_config
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.io.images import load_pixels
from ga_plugin.errors import InputError
from ga_plugin.models.backbone_optimization import fold_batch_norms
from ga_plugin.models.predictor import Predictor
from ga_plugin.utils.files import write_atomic
from ga_plugin.utils.output_paths import OutputType, check_output_paths, check_suffix


def export_onnx_model(
    model: TrainedModel,
    cfg_options: CfgOptions,
    output_path: Path,
    image_paths: Sequence[Path] = (),
    batch_size: int | None = None,
    input_size: Sequence[int] | None = None,
) -> None:
    """Write `model` to `output_path`. With `batch_size` or `input_size`, the file's shapes are fixed.

    Args:
        model: The trained model.
        cfg_options: Overrides of test-time settings.
        output_path: The .onnx file.
        image_paths: The images on which the written file is compared with PyTorch.
        batch_size: The number of images in one call. With `input_size` alone, it is 1.
        input_size: Their (height, width). With `batch_size` alone, a square that holds any resized image.
    """
    check_suffix(output_path, '--out', '.onnx')
    if model.is_onnx:
        raise InputError(f'{model.path} is exported already. Export the run directory or the checkpoint.')
    _check_requirements()
    from ga_plugin.export.check import check_onnx_model  # These modules import the optional packages.
    from ga_plugin.export.conversion import convert_to_onnx

    config = resolve_inference_config(model, Options(cfg_options=cfg_options, device='cpu')).config
    module = model.build_module(config)
    for submodule in module.modules():
        if hasattr(submodule, 'use_bfloat16'):
            submodule.use_bfloat16 = False  # onnxruntime's CPU provider does not support it
    batch_shape = None
    if batch_size is not None or input_size is not None:
        divisor = getattr(module.data_preprocessor, 'pad_size_divisor', 1)
        batch_shape = _get_batch_shape(batch_size, input_size, get_image_size(config), divisor)
    check_output_paths([(output_path, OutputType.ONNX_MODEL)], [*model.files, *image_paths])
    metadata = build_onnx_metadata(config, model.checkpoint, model.get_output_classes(config), model.score_thr)
    with convert_build_errors(config):
        predictor = Predictor(module, config)
    intensity_range = metadata['preprocessing']['intensity_range']
    images = {str(path): predictor.prepare(load_pixels(path, intensity_range)) for path in image_paths}
    folded_module = copy.deepcopy(module)  # The check compares with the unchanged model.
    fold_batch_norms(folded_module.backbone)
    write_atomic(output_path, convert_to_onnx(folded_module, metadata, batch_shape))
    print(f'Wrote {output_path}')
    if images:
        check_onnx_model(output_path, module, images)


def _check_requirements() -> None:
    if not all(map(find_spec, ('onnx', 'onnxruntime', 'onnxscript'))):
        raise InputError('Export requires the [onnx] extra of ga-plugin: onnx, onnxruntime and onnxscript.')
    if torch.__version__ < '2.7.dev0':  # a prerelease of 2.7 is sufficient
        raise InputError('Export requires PyTorch 2.7 or later. Copy model.safetensors to an environment that has it.')


def _get_batch_shape(
    batch_size: int | None, input_size: Sequence[int] | None, image_size: int | None, divisor: int
) -> tuple[int, int, int]:
    """Return the validated (batch size, height, width)."""
    if batch_size is not None and batch_size < 1:
        raise InputError(f'--batch-size is {batch_size}; expected 1 or more.')
    if input_size is None and image_size is not None:
        input_size = [math.ceil(image_size / divisor) * divisor] * 2
    sides = list(input_size or ())
    if len(sides) != 2 or any(side % divisor or not MIN_IMAGE_SIZE <= side <= MAX_IMAGE_SIZE for side in sides):
        raise InputError(
            f'--input-size is {sides}; expected a height and a width from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE} that '
            f'are multiples of {divisor}.'
        )
    return batch_size or 1, sides[0], sides[1]
