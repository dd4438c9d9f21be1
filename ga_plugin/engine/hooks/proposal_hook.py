"""Select the evaluation loops that pass the first stage's proposals to the metrics."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner, TestLoop, ValLoop

from ga_plugin.engine.loops import ProposalTestLoop, ProposalValLoop
from ga_plugin.models.detectors.submodules import get_dense_head
from ga_plugin.registry import HOOKS

PROPOSAL_LOOP_TYPES = {ValLoop: ProposalValLoop, TestLoop: ProposalTestLoop}


@HOOKS.register_module()
class ProposalHook(Hook):
    """Replace mmengine's `ValLoop` and `TestLoop` with loops that also output `pred_proposals`, under any runner.

    It has no effect on a loop of another type, or on a detector without a first stage.
    """

    def before_run(self, runner: Runner) -> None:
        if get_dense_head(runner.model) is None:
            return
        # The public properties have no setter, and would build the loop that this run does not use.
        runner._val_loop = _convert_loop(runner._val_loop)
        runner._test_loop = _convert_loop(runner._test_loop)


def _convert_loop(loop: Any) -> Any:
    loop_type = PROPOSAL_LOOP_TYPES.get(type(loop))
    if loop_type is None:
        return loop
    return loop_type(loop.runner, loop.dataloader, loop.evaluator, loop.fp16)
