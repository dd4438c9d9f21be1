"""One step of a head, a RoI extractor or a detector, on seeded inputs that all rows of a comparison share."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mmdet
import torch
from mmdet.apis import inference_detector
from mmdet.models import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ga_plugin.apis.detector import Detector
from ga_plugin.benchmark.timing import Step, StepFactory
from ga_plugin.config.loading import load_config
from ga_plugin.core.grid import unflatten_pyramid
from ga_plugin.core.postprocess import DetectionBatch
from ga_plugin.core.stems import apply_stem
from ga_plugin.datasets.io.images import read_image
from ga_plugin.errors import InputError
from ga_plugin.models.cuda_graphs import CudaGraphCache
from ga_plugin.models.data_samples import get_img_shapes, split_detections
from ga_plugin.utils.compat import run_masked_convolutions_densely
from ga_plugin.utils.config_tree import get_type_name

MMDET_GUIDED_CONFIG = Path(mmdet.__file__).parent / '.mim/configs/guided_anchoring/ga-faster-rcnn_r50_fpn_1x_coco.py'
STRIDES = (4, 8, 16, 32, 64)
# In pixels. The side lengths of the generated boxes are log-uniform in this range.
MIN_BBOX_SIZE = 16
MAX_BBOX_SIZE = 256


@dataclass(frozen=True)
class Workload:
    """The inputs and settings of a benchmarked step."""

    height: int
    width: int
    device: torch.device
    loc_mask_ratio: float  # the fraction of cells in the guided head's location mask
    amp: bool = False
    num_bboxes: int = 8  # per image
    batch_size: int = 1
    bottom_padding: int = 0  # the rows of `height` that are batch padding
    use_loc_mask: bool = True  # overrides the guided configs' `train_cfg.rpn.use_loc_mask`

    def generate_bboxes(self, seed: int = 0) -> Tensor:
        """Return [num_bboxes, 4] xyxy boxes inside the image."""
        size_noise, position_noise = torch.rand(2, self.num_bboxes, 2, generator=torch.Generator().manual_seed(seed))
        sizes = MIN_BBOX_SIZE * (MAX_BBOX_SIZE / MIN_BBOX_SIZE) ** size_noise
        top_left = position_noise * (torch.tensor([self.width, self.height]) - sizes)
        return torch.cat([top_left, top_left + sizes], dim=1).to(self.device)

    def generate_data_samples(self) -> list[DetDataSample]:
        """Return one data sample per image, with gt bboxes of class 0."""
        shape = (self.height, self.width)
        metainfo = {
            'img_shape': (self.height - self.bottom_padding, self.width),
            'pad_shape': shape,
            'ori_shape': shape,
            'scale_factor': (1.0, 1.0),
        }
        labels = torch.zeros(self.num_bboxes, dtype=torch.long, device=self.device)
        return [
            DetDataSample(
                metainfo=metainfo, gt_instances=InstanceData(bboxes=self.generate_bboxes(seed), labels=labels)
            )
            for seed in range(self.batch_size)
        ]

    def generate_feats(self, channels: int, strides: Sequence[int], memory_format: torch.memory_format) -> list[Tensor]:
        """Return one random [batch_size, channels, H, W] map per stride."""
        generator = torch.Generator().manual_seed(0)
        shapes = [(math.ceil(self.height / stride), math.ceil(self.width / stride)) for stride in strides]
        feats = [torch.randn(self.batch_size, channels, *shape, generator=generator) for shape in shapes]
        return [feat.to(self.device, memory_format=memory_format) for feat in feats]

    def build_config(self, config_path: str | Path) -> Config:
        """Load `config_path`, and apply this workload's location mask settings."""
        config = load_config(config_path)
        if get_type_name(config.model.rpn_head) == 'ga_plugin.GuidedAnchorHead':
            config.model.rpn_head.update(min_kept=self.loc_mask_ratio, max_kept=self.loc_mask_ratio)
            config.model.train_cfg.rpn.use_loc_mask = self.use_loc_mask
        # An untrained classifier gives uniform scores. With a lower score_thr, NMS would dominate the time.
        config.model.test_cfg.rcnn.score_thr = 0.05
        return config

    def build_module(self, module_cfg: dict[str, Any], memory_format: torch.memory_format) -> Any:
        """Build `module_cfg` on the device, with seeded initial weights."""
        torch.manual_seed(0)
        module = MODELS.build(module_cfg)
        module.init_weights()
        return module.to(self.device, memory_format=memory_format)

    def wrap_step(self, step: Step, train: bool) -> Step:
        """Return `step` with gradients enabled if `train`, and with autocast enabled if `amp`."""

        def run_step() -> None:
            with torch.set_grad_enabled(train), torch.autocast(self.device.type, enabled=self.amp):
                step()

        return run_step


def build_head_factory(
    config_path: str | Path, workload: Workload, train: bool, with_proposals: bool, use_winograd: bool = False
) -> StepFactory:
    """Return the factory of a step that runs the `rpn_head` of `config_path` on a feature pyramid.

    Args:
        config_path: A two-stage config.
        workload: The inputs.
        train: Compute the losses and gradients. Otherwise, predict proposals.
        with_proposals: Also predict proposals in a training step.
        use_winograd: Replace the plain head with `WinogradRPNHead`.
    """

    def build_step(memory_format: torch.memory_format) -> Step:
        model_cfg = workload.build_config(config_path).model
        overrides = {'num_classes': 1, 'train_cfg': model_cfg.train_cfg.rpn, 'test_cfg': model_cfg.test_cfg.rpn}
        if use_winograd:
            overrides['type'] = WinogradRPNHead
        head = workload.build_module({**model_cfg.rpn_head, **overrides}, memory_format).train(train)
        if config_path == MMDET_GUIDED_CONFIG:
            _prepare_mmdet_head(head, workload.device)
        feats = [
            feat.requires_grad_(train) for feat in workload.generate_feats(head.in_channels, STRIDES, memory_format)
        ]
        data_samples = workload.generate_data_samples()

        def compute_gradients() -> None:
            if with_proposals:
                losses, _ = head.loss_and_predict(feats, data_samples, model_cfg.train_cfg.rpn_proposal)
            else:
                losses = head.loss(feats, data_samples)
            loss_terms = []
            for name, loss in losses.items():
                if 'loss' in name:
                    loss_terms += loss if isinstance(loss, list) else [loss]  # MMDetection returns one per level
            torch.autograd.grad(loss_terms, [*feats, *head.parameters()])

        return workload.wrap_step(compute_gradients if train else lambda: head.predict(feats, data_samples), train)

    return build_step


def build_graph_factory(config_path: str, workload: Workload) -> StepFactory:
    """Return the factory of a step that replays the inference of the guided `rpn_head` of `config_path`."""

    def build_step(memory_format: torch.memory_format) -> Step:
        model_cfg = workload.build_config(config_path).model
        head = workload.build_module({**model_cfg.rpn_head, 'test_cfg': model_cfg.test_cfg.rpn}, memory_format).eval()
        feats = workload.generate_feats(head.in_channels, STRIDES, memory_format)
        data_samples = workload.generate_data_samples()
        img_shapes = torch.tensor(get_img_shapes(data_samples), device=workload.device)

        def predict_proposals(shapes: Tensor, *pyramid: Tensor) -> list[Tensor]:
            proposals = head.predict_tensors(head.forward_dense(pyramid, shapes), head.get_postprocess_config())
            return list(vars(proposals).values())

        graph_cache = CudaGraphCache(predict_proposals)
        return workload.wrap_step(
            lambda: split_detections(DetectionBatch(*graph_cache(img_shapes, *feats)), data_samples, rescale=False),
            train=False,
        )

    return build_step


class WinogradRPNHead(RPNHead):
    """The plain head with the guided head's stem convolution, to separate its speedup from that of sparse anchors."""

    def forward(self, feats: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        flat_feats = apply_stem(self.rpn_conv, feats)
        outputs = (
            nn.functional.linear(flat_feats, conv.weight.flatten(1), conv.bias) for conv in (self.rpn_cls, self.rpn_reg)
        )
        return tuple(unflatten_pyramid(output, feats) for output in outputs)


def _prepare_mmdet_head(head: Any, device: torch.device) -> None:
    head.loc_filter_thr = 0  # after training, its location mask includes every cell
    if device.type == 'cpu':
        run_masked_convolutions_densely(head)
    # mmcv's deformable convolution supports only the contiguous memory format.
    deform_conv = head.feature_adaption.conv_adaption.to(memory_format=torch.contiguous_format)
    deform_conv.register_forward_pre_hook(lambda _, inputs: tuple(tensor.contiguous() for tensor in inputs))


def build_detector_factory(config_path: str, workload: Workload, train: bool) -> StepFactory:
    """Return the factory of one optimizer step (if `train`) or one prediction of the detector in `config_path`."""

    def build_step(memory_format: torch.memory_format) -> Step:
        config = workload.build_config(config_path)
        config.optim_wrapper.optimizer.lr = 0  # constant weights, so that every round does the same work
        model = workload.build_module(config.model, memory_format).train(train)
        optim_wrapper = build_optim_wrapper(model, config.optim_wrapper)
        (batch_inputs,) = workload.generate_feats(3, [1], memory_format)

        def update_parameters() -> None:
            total_loss, _ = model.parse_losses(model.loss(batch_inputs, workload.generate_data_samples()))
            optim_wrapper.update_params(total_loss)

        def predict_batch() -> None:
            model.predict(batch_inputs, workload.generate_data_samples())

        return workload.wrap_step(update_parameters if train else predict_batch, train)

    return build_step


def build_inference_factory(detector: Detector, image_paths: Sequence[Path]) -> StepFactory:
    """Return the factory of a step that runs MMDetection's `inference_detector` on the decoded `image_paths`."""
    if detector.is_onnx:
        raise InputError('benchmark --model needs a PyTorch model. Time an exported one with ga-plugin compare.')
    images = [read_image(path) for path in image_paths]

    def build_step(memory_format: torch.memory_format) -> Step:
        model = copy.deepcopy(detector.model).to(memory_format=memory_format)
        model.cfg = detector.config
        return lambda: inference_detector(model, images)

    return build_step


def build_roi_extractor_factory(
    extractor_cfg: dict[str, Any], channels: int, workload: Workload, train: bool
) -> StepFactory:
    """Return the factory of a step that pools the boxes of `workload` from a pyramid with `channels` channels."""

    def build_step(memory_format: torch.memory_format) -> Step:
        extractor = MODELS.build(extractor_cfg)
        feats = [feat.requires_grad_(train) for feat in workload.generate_feats(channels, STRIDES[:4], memory_format)]
        rois = nn.functional.pad(workload.generate_bboxes(), (1, 0))  # [num_bboxes, 5], all with batch index 0

        def pool_rois() -> None:
            roi_feats = extractor(feats, rois).flatten(1)  # as the bbox head does
            if train:
                torch.autograd.grad(roi_feats, feats, torch.ones_like(roi_feats))

        return workload.wrap_step(pool_rois, train)

    return build_step
