"""mmengine's runner with restricted checkpoint loading, distributed training on CPUs, and a short startup log."""

import atexit
import copy
import os
import uuid
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import init_dist, is_distributed
from mmengine.model import MMDistributedDataParallel, convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.runner import BaseLoop
from mmengine.runner import Runner as MMEngineRunner
from mmengine.runner.checkpoint import load_state_dict

import ga_plugin
from ga_plugin.checkpoint.io import Checkpoint, read_checkpoint, restrict_unpickling
from ga_plugin.engine.loops import PredictorTestLoop, PredictorValLoop, ResumableEpochLoop
from ga_plugin.engine.vis_backends import adapt_backend_cfgs
from ga_plugin.errors import InputError
from ga_plugin.models.detectors.submodules import unwrap_model
from ga_plugin.utils.compat import copy_without_code_formatting, shut_down_workers
from ga_plugin.utils.config_tree import get_type_name
from ga_plugin.utils.devices import select_device
from ga_plugin.utils.logging import configure_console_handler, log_info

MMENGINE_HOOKS = ('runtime_info', 'timer', 'sampler_seed', 'logger', 'param_scheduler', 'checkpoint')


def init_distributed(launcher: str, dist_cfg: Mapping[str, Any], device: torch.device) -> None:
    """Initialize the process group of `launcher`. mmengine's `init_dist` requires a GPU for each process."""
    if launcher == 'none' or is_distributed():
        return
    if launcher == 'pytorch' and 'RANK' not in os.environ:
        raise InputError('--launcher pytorch needs torchrun to start the processes: RANK is not set.')
    if device.index is not None:
        raise InputError(
            f'--device {device} has an index, but --launcher {launcher} assigns GPUs by rank. Select the GPUs with '
            'CUDA_VISIBLE_DEVICES.'
        )
    if launcher == 'pytorch' and device.type == 'cpu':
        torch.distributed.init_process_group('gloo')
        # A gloo thread that is still running when Python shuts down aborts the process.
        atexit.register(torch.distributed.destroy_process_group)
    else:
        init_dist(launcher, **dist_cfg)


class Runner(MMEngineRunner):
    """The runner of the `train` and `test` commands. It takes the arguments of mmengine's `Runner`."""

    _train_dataloader: Any
    _val_dataloader: Any
    optim_wrapper: Any
    _preloaded_checkpoint: Checkpoint | None = None

    @classmethod
    def from_cfg(cls, cfg: Config) -> 'Runner':
        """Build a runner that does not reformat `cfg` with yapf for each checkpoint, which is slow."""
        return super().from_cfg(copy_without_code_formatting(cfg))

    def build_for_training(self, dataset: Any = None, validation_set: Any = None) -> None:
        """Build the loops and the optimizer before `train`, so that an invalid setting fails early.

        `dataset` and `validation_set` are built datasets that replace the config's, to avoid reading them again.
        """
        if dataset is not None:
            self._train_dataloader = {**self._train_dataloader, 'dataset': dataset}
        if validation_set is not None:
            self._val_dataloader = {**self._val_dataloader, 'dataset': validation_set}
        _ = self.train_loop, self.val_loop
        self.optim_wrapper = self.build_optim_wrapper(self.optim_wrapper)

    def test_checkpoint(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Run `test` with `checkpoint` as the content of `load_from`, a file that a later run may have replaced."""
        # Loading modifies these dictionaries.
        self._preloaded_checkpoint = {key: copy.copy(value) for key, value in checkpoint.items()}
        return self.test()

    def close(self) -> None:
        """Stop the persistent data loader workers. Left to the garbage collector, each takes 5 seconds to time out."""
        for loop in (self._train_loop, self._val_loop, self._test_loop):
            if isinstance(loop, BaseLoop):  # otherwise it was not built
                shut_down_workers(loop.dataloader)

    @property
    def device(self) -> torch.device:
        return select_device(self.cfg.get('device'))

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: torch.nn.Module) -> Any:
        if self.distributed and model_wrapper_cfg is not None:
            return super().wrap_model(model_wrapper_cfg, model)
        if self.device.type == 'cuda' and self.device.index is not None:
            torch.cuda.set_device(self.device)
        model = model.to(self.device)
        if not self.distributed:
            return revert_sync_batchnorm(model)
        return MMDistributedDataParallel(
            module=convert_sync_batchnorm(model, self.cfg.sync_bn) if self.cfg.get('sync_bn') else model,
            device_ids=None if self.device.type == 'cpu' else [next(model.parameters()).device],
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get('find_unused_parameters', False),
        )

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """`persistent_workers` defaults to True, and is False if there are no workers."""
        if isinstance(dataloader, dict):
            is_persistent = bool(dataloader.get('num_workers') and dataloader.get('persistent_workers', True))
            dataloader = {**dataloader, 'persistent_workers': is_persistent}
        return MMEngineRunner.build_dataloader(dataloader, *args, **kwargs)

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and (get_type_name(loop) == 'EpochBasedTrainLoop' or loop.get('by_epoch')):
            loop = {**{name: value for name, value in loop.items() if name != 'by_epoch'}, 'type': ResumableEpochLoop}
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        val_loop = super().build_val_loop(self._select_loop(loop, PredictorValLoop))
        # A data loader draws a seed for each pass. From the global generator, `val_interval` would change the model.
        val_loop.dataloader.generator = torch.Generator()
        return val_loop

    def build_test_loop(self, loop: Any) -> Any:
        return super().build_test_loop(self._select_loop(loop, PredictorTestLoop))

    def _select_loop(self, loop: Any, predictor_loop_type: type) -> Any:
        uses_predictor = (self.cfg.get('tiles') or {}).get('enable') or self.cfg.get('cuda_graphs')
        return {'type': predictor_loop_type} if uses_predictor and isinstance(loop, dict) else loop

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict[str, Any] | None = None) -> None:
        """Scale Adam's learning rate by the square root of the batch size. mmengine's linear rule is for SGD."""
        is_adam = isinstance(getattr(optim_wrapper, 'optimizer', None), torch.optim.Adam | torch.optim.AdamW)
        if not (is_adam and auto_scale_lr and auto_scale_lr.get('enable')):
            return super().scale_lr(optim_wrapper, auto_scale_lr)
        batch_size = self.world_size * self.cfg.train_dataloader.get('batch_size', 1)
        factor = (batch_size / auto_scale_lr['base_batch_size']) ** 0.5
        self.logger.info(f'The batch size is {batch_size}, so the learning rate is multiplied by {factor:.3g}.')
        for group in optim_wrapper.optimizer.param_groups:
            group['lr'] *= factor

    @cached_property
    def _instance_name(self) -> str:
        """mmengine caches loggers, message hubs and visualizers by name. Its own names repeat within one second."""
        return f'{self.experiment_name}_{uuid.uuid4().hex}'

    def build_message_hub(self, message_hub: dict[str, Any] | None = None) -> Any:
        return super().build_message_hub({**(message_hub or {}), 'name': self._instance_name})

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        logger = super().build_logger(*args, **kwargs, name=self._instance_name)
        if not self.cfg.get('verbose'):
            configure_console_handler(logger)
        return logger

    def build_visualizer(self, visualizer: dict[str, Any] | None = None) -> Any:
        visualizer = visualizer or {}
        backend_cfgs = adapt_backend_cfgs(visualizer.get('vis_backends'))
        return super().build_visualizer({**visualizer, 'name': self._instance_name, 'vis_backends': backend_cfgs})

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        """A value of None disables any hook. mmengine accepts None only for its own default hooks."""
        hook_configs = {
            name: hook for name, hook in (hooks or {}).items() if hook is not None or name in MMENGINE_HOOKS
        }
        super().register_default_hooks(hook_configs)

    def dump_config(self) -> None:
        """Do nothing: the results hook saves the config after the run has passed every check."""

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> Checkpoint:
        checkpoint = self._preloaded_checkpoint or read_checkpoint(filename)
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        if self._resume:
            self._check_parameter_groups(checkpoint, filename)
        checkpoint['meta'].pop('config', None)  # mmengine would execute this text on resuming
        load_state_dict(unwrap_model(self.model), checkpoint['state_dict'], logger=self.logger)
        if self._resume and isinstance(self.train_loop, ResumableEpochLoop):
            self.train_loop.completed_batch_count = checkpoint['meta'].get('batches', 0)
        log_info(f'Loaded {filename}')
        return checkpoint

    def _check_parameter_groups(self, checkpoint: Checkpoint, filename: str) -> None:
        """The optimizer's state is stored by position, so it fits only parameter groups of the same sizes."""
        stored_groups = checkpoint.get('optimizer', {}).get('param_groups')
        if stored_groups is None:  # no optimizer, or a dictionary of several
            return
        stored_sizes = [len(group['params']) for group in stored_groups]
        sizes = [len(group['params']) for group in self.optim_wrapper.optimizer.param_groups]
        if sizes != stored_sizes:
            raise InputError(
                f'{filename} has optimizer groups of {stored_sizes} parameters, but optim_wrapper.paramwise_cfg and '
                f'the frozen layers give {sizes}. Start a new schedule from its weights with --load-from {filename}'
            )

    def _init_model_weights(self) -> None:
        with restrict_unpickling("The checkpoint in the model's init_cfg"):
            super()._init_model_weights()

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """Log one line instead of mmengine's full environment and config."""
        log_info(
            f'ga-plugin {ga_plugin.__version__}, torch {torch.__version__} on {self.device} with '
            f'{torch.get_num_threads()} threads, seed {self.seed}, work directory {self.work_dir}'
        )

    def get_hooks_info(self) -> str:
        return ', '.join(type(hook).__name__ for hook in self.hooks)
