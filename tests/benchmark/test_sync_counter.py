"""The guided head causes fewer host syncs than the plain RPN, at any batch size."""

import pytest
import torch
from torchvision.ops import nms

from ga_plugin.benchmark.cases import BOTTOM_PADDING, COMPACT_CONFIGS
from ga_plugin.benchmark.sync_counter import count_operators
from ga_plugin.benchmark.workloads import Workload, build_head_factory


def count_head_operators(name, train, batch_size=1):
    workload = Workload(256, 320, torch.device('cpu'), 0.1, batch_size=batch_size, bottom_padding=BOTTOM_PADDING)
    step_factory = build_head_factory(COMPACT_CONFIGS[name], workload, train, with_proposals=train)
    return count_operators(step_factory(torch.channels_last))


def test_each_syncing_operator_is_counted_once():
    values = torch.tensor([2, 0, 1])
    bboxes = torch.tensor([[0.0, 0, 1, 1]])
    syncing_steps = [
        values.tolist,
        values.nonzero,
        values.unique,
        values.bincount,
        lambda: values[0].item(),
        lambda: values[values > 0],
        lambda: torch.repeat_interleave(values),
        lambda: nms(bboxes, bboxes[:, 0], 0.5),
    ]
    assert [count_operators(step).host_syncs.total() for step in syncing_steps] == [1] * 8
    stats = count_operators(lambda: torch.repeat_interleave(values + 1, output_size=6).view(2, 3))
    assert (stats.num_operators, stats.host_syncs.total()) == (2, 0)


@pytest.mark.parametrize(('train', 'max_ratio', 'max_syncs'), [(True, 0.5, 16), (False, 1, 5)])
def test_host_syncs_are_bounded_and_independent_of_the_batch_size(train, max_ratio, max_syncs):
    guided_stats = count_head_operators('guided', train)
    plain_stats = count_head_operators('plain', train)
    assert guided_stats.host_syncs == count_head_operators('guided', train, batch_size=8).host_syncs
    assert guided_stats.host_syncs.total() <= min(max_syncs, max_ratio * plain_stats.host_syncs.total())
    assert torch.float64 not in guided_stats.output_dtypes
