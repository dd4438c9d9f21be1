"""A training loop that can resume within an epoch, and evaluation loops with their own prediction step."""

from functools import cached_property
from typing import Any, ClassVar

import torch
from mmdet.structures import SampleList
from mmengine.runner import EpochBasedTrainLoop, TestLoop, ValLoop, autocast

from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.datasets.io.images import read_image
from ga_plugin.evaluation.proposal_prediction import predict_with_proposals
from ga_plugin.models.data_preprocessor import FEATURE_CACHE_KEY
from ga_plugin.models.detectors.submodules import unwrap_model
from ga_plugin.models.predictor import Predictor


class ResumableEpochLoop(EpochBasedTrainLoop):
    """Skip the completed batches of a resumed epoch. mmengine's loop repeats them, and overruns the schedule."""

    completed_batch_count = 0  # in the resumed epoch

    def run_iter(self, idx: int, data_batch: Any) -> None:
        if idx >= self.completed_batch_count:
            super().run_iter(idx, data_batch)

    def run_epoch(self) -> None:
        super().run_epoch()
        self.completed_batch_count = 0


class _PredictionMixin:
    """Call `predict_batch` where mmengine's loops call the model's `val_step` or `test_step`."""

    mode: ClassVar[str]  # 'val' or 'test'
    runner: Any
    evaluator: Any
    dataloader: Any
    fp16: bool

    def predict_batch(self, data_batch: Any) -> SampleList:
        raise NotImplementedError

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: Any) -> None:
        self.runner.call_hook(f'before_{self.mode}_iter', batch_idx=idx, data_batch=data_batch)
        outputs = self.predict_batch(data_batch)
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook(f'after_{self.mode}_iter', batch_idx=idx, data_batch=data_batch, outputs=outputs)


class _ProposalMixin(_PredictionMixin):
    def predict_batch(self, data_batch: Any) -> SampleList:
        model: Any = unwrap_model(self.runner.model)
        with autocast(enabled=self.fp16):
            return predict_with_proposals(model, **model.data_preprocessor(data_batch, training=False))


class ProposalValLoop(_ProposalMixin, ValLoop):
    """A validation loop whose outputs have the first stage's proposals as well as the detections."""

    mode = 'val'


class ProposalTestLoop(_ProposalMixin, TestLoop):
    """A test loop whose outputs have the first stage's proposals as well as the detections."""

    mode = 'test'


class _PredictorMixin(_PredictionMixin):
    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(unwrap_model(self.runner.model), self.runner.cfg)

    def predict_batch(self, data_batch: Any) -> SampleList:
        data_samples = data_batch['data_samples']
        config = self.runner.cfg
        batch_size = self.dataloader.batch_size
        if config.tiles['enable']:
            images = (read_image(data_sample.img_path, get_intensity_range(config)) for data_sample in data_samples)
            arguments = config.tiles['size'], batch_size, data_batch.get(FEATURE_CACHE_KEY)
            results = [self._predictor.predict_tiled(image, *arguments) for image in images]
        else:
            pairs = zip(data_batch['inputs'], data_samples, strict=True)
            prepared_images = [{'inputs': inputs, 'data_samples': data_sample} for inputs, data_sample in pairs]
            results = self._predictor.predict_images(prepared_images, batch_size)
        for data_sample, instances in zip(data_samples, results, strict=True):
            data_sample.pred_instances = instances
        return data_samples


class PredictorValLoop(_PredictorMixin, ValLoop):
    """A validation loop that predicts as `predict` does, with tiles or CUDA graphs."""

    mode = 'val'


class PredictorTestLoop(_PredictorMixin, TestLoop):
    """A test loop that predicts as `predict` does, with tiles or CUDA graphs."""

    mode = 'test'
