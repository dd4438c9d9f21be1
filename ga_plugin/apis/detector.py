"""Inference with a trained model, without its dataset."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

import numpy as np
import torch
from mmengine.config import Config
from mmengine.structures import InstanceData
from numpy.typing import NDArray
from PIL import Image

from ga_plugin.apis.detections import Detection, DetectionOrigin, Detections, ImageLocation
from ga_plugin.apis.export import export_onnx_model
from ga_plugin.apis.test import evaluate
from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.config.building import convert_build_errors
from ga_plugin.config.image_size import get_image_size
from ga_plugin.config.options import CfgOptions, Options
from ga_plugin.config.resolution import resolve_inference_config
from ga_plugin.config.trained_model import TrainedModel
from ga_plugin.datasets.data_source import build_data_sources
from ga_plugin.datasets.formats.file_tree import walk_directory
from ga_plugin.datasets.io.frames import create_frame_reader, is_image_or_video, is_video, iter_frames
from ga_plugin.datasets.io.images import load_pixels
from ga_plugin.datasets.io.video_reader import VideoFrame
from ga_plugin.errors import InputError
from ga_plugin.models.backbone_optimization import optimize_backbone
from ga_plugin.models.predictor import Predictor, PreparedImage
from ga_plugin.utils.devices import select_device
from ga_plugin.utils.validation import validate_api_arguments

# An array is [H, W, 3] in BGR order, as in MMDetection.
DecodedImage = Image.Image | NDArray[np.uint8] | NDArray[np.uint16]
ImageSource = str | os.PathLike[str] | DecodedImage
DataPaths = str | Path | Sequence[str | Path]  # one dataset, or several
CPU_BATCH_SIZE = 4
MAX_GPU_BATCH_SIZE = 32
GPU_BATCH_PIXELS = MAX_GPU_BATCH_SIZE * 512**2  # bounds the memory of a batch


@dataclass(frozen=True)
class LoadedImage:
    """A decoded image, with the test pipeline's output for it."""

    source: ImageSource
    location: ImageLocation
    pixels: NDArray[np.uint8]  # [H, W, 3] in BGR order
    prepared: PreparedImage | None  # None with tiling, which preprocesses each tile on demand


class Detector:
    """`Detector('run')('image.jpg')` returns the image's detections, by descending score.

    Args:
        model: A run directory, a checkpoint or an .onnx file. With `checkpoint`, it is that checkpoint's config.
        checkpoint: The weights for the config `model`.
        device: A PyTorch device. By default, CUDA if it is available.
        cfg_options: Overrides of test-time settings: values by dotted key, or KEY=VALUE strings.
        tile: Whether to detect in overlapping tiles. By default, true if the model was trained on tiles.
        tile_size: A tile's side in the image's pixels. By default, objects have the same scale as in training.
        half: Run the networks in float16.
        cuda_graphs: Replay a guided preset as a CUDA graph for each input shape.
    """

    def __init__(
        self,
        model: str | Path | TrainedModel,
        checkpoint: str | Path | None = None,
        device: str | None = None,
        cfg_options: CfgOptions = (),
        tile: bool | None = None,
        tile_size: int | None = None,
        half: bool = False,
        cuda_graphs: bool = False,
    ):
        trained = model if isinstance(model, TrainedModel) else TrainedModel(model, checkpoint)
        self._trained_model = trained
        self._options = Options(
            cfg_options=cfg_options, device=device, tile=tile, tile_size=tile_size, half=half, cuda_graphs=cuda_graphs
        )
        resolved = resolve_inference_config(trained, self._options)
        self.config = resolved.config
        self.log_messages = resolved.log_messages
        self.files = trained.files
        self.is_onnx = trained.is_onnx
        self.score_thr = trained.score_thr
        self.tile_size: int | None = self.config.tiles.size if self.config.tiles.enable else None
        self.intensity_range = get_intensity_range(self.config)
        if self.config.model.get('roi_head') and not self.config.model.get('rpn_head'):
            raise InputError('The model is a Fast R-CNN without an rpn_head. Run it on saved proposals with `test`.')
        self.model = trained.build_module(self.config)
        if hasattr(self.model, 'backbone'):
            optimize_backbone(self.model.backbone)
        self.model.to(select_device(device))
        with convert_build_errors(self.config):
            self._predictor = Predictor(self.model, self.config)
        fixed_shape = getattr(self.model, 'batch_shape', None)  # of an exported model
        self.batch_size = fixed_shape[0] if fixed_shape else _select_batch_size(self.config, select_device(device))
        self.classes = tuple(trained.get_output_classes(self.config))
        category_ids = trained.checkpoint['meta']['dataset_meta'].get('category_ids')
        has_category_ids = category_ids and self.classes == tuple(trained.classes)
        self.category_ids: list[int | str | None] = category_ids if has_category_ids else [None] * len(self.classes)

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...], score_thr: float | None = None) -> list[Detections]: ...

    @overload
    def __call__(self, images: DecodedImage, score_thr: float | None = None) -> Detections: ...

    @overload  # The type of the file determines that of the result.
    def __call__(
        self, images: str | os.PathLike[str], score_thr: float | None = None, frame_stride: int = 1
    ) -> Any: ...

    def __call__(self, images: Any, score_thr: float | None = None, frame_stride: int = 1) -> Any:
        """Detect objects. `self.score_thr` is the threshold with the best F1.

        Args:
            images: An image, a list or tuple of images, or the path of a directory or a video.
            score_thr: The lowest score to return. By default, all detections of the model are returned.
            frame_stride: Process only every `frame_stride`-th frame of a video.

        Returns:
            `Detections` for an image, and a list of them for a list. For a directory or a video, an iterator that
            reads the images as they are requested.
        """
        validate_api_arguments({'score_thr': score_thr or 0, 'frame_stride': frame_stride})
        if isinstance(images, list | tuple):
            return list(self._detect_lazily(map(self.load, images), score_thr))
        if isinstance(images, str | os.PathLike) and (os.path.isdir(images) or is_video(Path(images))):
            return self._detect_lazily(self._load_files(_list_files(Path(images)), frame_stride), score_thr)
        return self([images], score_thr)[0]

    def evaluate(
        self, data: DataPaths = (), split: str | None = None, work_dir: str | Path | None = None
    ) -> dict[str, float]:
        """Return the metrics that `ga-plugin test` writes to metrics.json.

        Args:
            data: A dataset, or a list of datasets. By default, the validation data of the model's run.
            split: 'train', 'val', 'test' or 'all'.
            work_dir: Receives metrics.json, report.html and the log. By default, no file is kept.
        """
        validate_api_arguments({'split': split})
        sources = build_data_sources(list_data_paths(data))
        with TemporaryDirectory() as temporary_directory:
            options = replace(self._options, data=sources, split=split, work_dir=Path(work_dir or temporary_directory))
            return evaluate(self._trained_model, options).metrics

    def export(self, path: str | Path, batch_size: int | None = None, input_size: Sequence[int] | None = None) -> Path:
        """Write the model to the .onnx file `path`, and return that path. The arguments are the flags of `export`."""
        validate_api_arguments({'batch_size': batch_size, 'input_size': input_size})
        export_onnx_model(self._trained_model, self._options.cfg_options, Path(path), (), batch_size, input_size)
        return Path(path)

    def prepare(self, image: ImageSource) -> PreparedImage:
        """Return the test pipeline's output for `image`, whose 'inputs' is [3, H, W] at the model's resolution."""
        return self._predictor.prepare(load_pixels(image, self.intensity_range))

    def load(self, image: ImageSource) -> LoadedImage:
        """Decode and preprocess `image` for `detect`. This does not run the model."""
        pixels = load_pixels(image, self.intensity_range)
        location = ImageLocation(os.fspath(image) if isinstance(image, str | os.PathLike) else None)
        return LoadedImage(image, location, pixels, None if self.tile_size else self.prepare(pixels))

    def load_frame(self, path: Path, index: int, frame: VideoFrame) -> LoadedImage:
        """As `load`, for `frame`, which has `index` in the video at `path`."""
        return replace(self.load(frame.image), location=ImageLocation(str(path), index, round(float(frame.time), 3)))

    def detect(
        self, images: Sequence[LoadedImage], batch_size: int | None = None, score_thr: float | None = None
    ) -> list[Detections]:
        """Return the detections of each of `images` that score at least `score_thr`, or all of them if it is None."""
        batch_size = batch_size or self.batch_size
        if self.tile_size:
            predictions = [self._predictor.predict_tiled(image.pixels, self.tile_size, batch_size) for image in images]
        else:
            predictions = self._predictor.predict_images(
                [image.prepared for image in images if image.prepared], batch_size
            )
        default_thr = self.score_thr if score_thr is None else score_thr
        results = []
        for image, pred_instances in zip(images, predictions, strict=True):
            origin = DetectionOrigin(
                image.source, image.location, image.pixels.shape[:2], default_thr, self.tile_size, self.intensity_range
            )
            results.append(Detections(self._convert_instances(pred_instances), origin).above(score_thr or 0))
        return results

    def _detect_lazily(self, images: Iterable[LoadedImage], score_thr: float | None) -> Iterator[Detections]:
        remaining_images = iter(images)
        while batch := list(itertools.islice(remaining_images, self.batch_size)):
            yield from self.detect(batch, score_thr=score_thr)

    def _load_files(self, paths: Iterable[Path], frame_stride: int) -> Iterator[LoadedImage]:
        for path in paths:
            if reader := create_frame_reader(path):
                yield from (
                    self.load_frame(path, *indexed_frame) for indexed_frame in iter_frames(reader, frame_stride)
                )
            else:
                yield self.load(path)

    def _convert_instances(self, instances: InstanceData) -> list[Detection]:
        masks = instances.get('patches') or [None] * len(instances)
        return [
            Detection(self.classes[label], score, tuple(bbox), self.category_ids[label], label, mask)
            for label, score, bbox, mask in zip(
                instances.labels.tolist(), instances.scores.tolist(), instances.bboxes.tolist(), masks, strict=True
            )
        ]


def _select_batch_size(config: Config, device: torch.device) -> int:
    image_size = get_image_size(config)
    if device.type != 'cuda' or image_size is None:
        return CPU_BATCH_SIZE
    return min(max(GPU_BATCH_PIXELS // image_size**2, CPU_BATCH_SIZE), MAX_GPU_BATCH_SIZE)


def list_data_paths(data: DataPaths) -> Sequence[str | Path]:
    """Return `data`, one dataset or several, as a sequence."""
    return [data] if isinstance(data, str | Path) else data


def _list_files(source: Path) -> list[Path]:
    """Return the video `source`, or the images and videos below the directory `source`."""
    if not source.exists():
        raise InputError(f"There is no file or directory '{source}'.")
    if not source.is_dir():
        return [source]
    all_paths = (source / directory / name for directory, names in walk_directory(source) for name in names)
    paths = list(filter(is_image_or_video, all_paths))
    if not paths:
        raise InputError(f"Found no images or videos in '{source}'.")
    return paths
