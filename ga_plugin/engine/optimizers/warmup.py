"""Cap the warm-up in a config's `param_scheduler` at a fraction of the run."""

import copy
from typing import Any

from ga_plugin.utils.config_tree import get_type_name, iter_nested_dicts

Scheduler = dict[str, Any]  # one entry of `param_scheduler`

# A warm-up has a fixed iteration count, so on a small dataset it could cover the whole run.
MAX_WARMUP_FRACTION = 0.1
# A scheduler that is active for one iteration leaves the learning rate at its start value.
MIN_SCHEDULER_ITERS = 2


def cap_warmups(param_scheduler: Any, total_iters: int, iters_per_epoch: int) -> Any:
    """Return a copy of a config's `param_scheduler` whose warm-ups are capped for a run of `total_iters`."""
    capped = copy.deepcopy(param_scheduler)
    for scheduler in iter_nested_dicts(capped):
        cap_warmup(scheduler, total_iters, iters_per_epoch)
    return capped


def cap_warmup(scheduler: Scheduler, total_iters: int, iters_per_epoch: int) -> bool:
    """Shorten a warm-up that exceeds `MAX_WARMUP_FRACTION` of `total_iters`. Return whether `scheduler` changed."""
    if not _is_warmup(scheduler):
        return False
    unit_iters = get_unit_iters(scheduler, iters_per_epoch)
    begin = round(scheduler.get('begin', 0) * unit_iters)
    max_end = max(round(begin + total_iters * MAX_WARMUP_FRACTION), begin + MIN_SCHEDULER_ITERS)
    if scheduler['end'] * unit_iters <= max_end:
        return False
    if 'begin' in scheduler:
        scheduler['begin'] = begin
    scheduler['end'] = max_end
    set_iter_based(scheduler)
    return True


def _is_warmup(scheduler: Scheduler) -> bool:
    """Whether `scheduler` raises the learning rate until an explicit `end`. The defaults are mmengine's."""
    if 'end' not in scheduler:
        return False
    if get_type_name(scheduler) == 'LinearLR':
        return scheduler.get('start_factor', 1 / 3) < scheduler.get('end_factor', 1)
    if get_type_name(scheduler) == 'ConstantLR':
        return scheduler.get('begin', 0) == 0 and scheduler.get('factor', 1 / 3) < 1
    return get_type_name(scheduler) == 'QuadraticWarmupLR'


def get_unit_iters(scheduler: Scheduler, iters_per_epoch: int) -> int:
    """Return the iterations in one unit of the scheduler's `begin` and `end`."""
    return iters_per_epoch if scheduler.get('by_epoch', True) else 1


def set_iter_based(scheduler: Scheduler) -> None:
    """Make iterations the unit of the `begin` and `end` of `scheduler`."""
    scheduler['by_epoch'] = False
    scheduler.pop('convert_to_iter_based', None)
