"""`--half` and `--cuda-graphs`. benchmarks/gpu.sh runs the tests that need a GPU."""

import cv2
import numpy as np
import pytest
import torch

from ga_plugin import Detector
from ga_plugin.benchmark.sync_counter import count_operators
from ga_plugin.benchmark.workloads import Workload, build_graph_factory
from ga_plugin.config import options
from ga_plugin.models import cuda_graphs
from tests.builders import SMALL_CONFIG
from tests.cli.commands import read_metrics, run_cli

DEVICES = ['cpu', pytest.param('cuda', marks=pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU'))]


@pytest.fixture(params=DEVICES)
def graph_device(request, monkeypatch):
    """A CPU cannot capture a graph, so there the traced function runs in its place."""
    if request.param == 'cpu':
        monkeypatch.setattr(cuda_graphs, '_CudaGraph', lambda function, inputs: function)
        monkeypatch.setattr(options, 'select_device', lambda _: torch.device('cuda'))
    return request.param


@pytest.mark.parametrize('device', DEVICES)
def test_half_precision_keeps_the_geometry_in_float32(trained_preset_dir, shapes, device):
    image = cv2.resize(cv2.imread(str(shapes / 'images/0-0001.png')), (2000, 2000))
    expected, actual = (Detector(trained_preset_dir, device=device, half=half)(image) for half in (False, True))
    assert actual.scores[0] != expected.scores[0]
    np.testing.assert_allclose(actual.scores[0], expected.scores[0], atol=0.03)
    np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=10)


def test_graphs_give_the_eager_detections_for_a_bounded_number_of_shapes(
    trained_preset_dir, shapes, graph_device, monkeypatch
):
    monkeypatch.setattr(cuda_graphs, 'MAX_GRAPHS', 1)
    float32 = ['model.use_bfloat16=False']
    eager, graphed = (
        Detector(trained_preset_dir, None, graph_device, float32, cuda_graphs=flag) for flag in (False, True)
    )
    for index, size in ((1, (192, 192)), (2, (192, 170)), (3, (192, 90))):
        image = cv2.resize(cv2.imread(str(shapes / f'images/0-000{index}.png')), size)
        np.testing.assert_allclose(graphed(image).boxes[:5], eager(image).boxes[:5], atol=0.1)
    assert len(graphed._predictor._graph_cache._graphs) == 1

    assert run_cli('test', trained_preset_dir, '--device', graph_device, '--cuda-graphs', '--work-dir', 'out') == 0
    assert read_metrics('out')['coco/bbox_mAP'] == pytest.approx(
        read_metrics(trained_preset_dir)['coco/bbox_mAP'], abs=0.02
    )


def test_graphs_need_a_guided_preset(trained_dir, graph_device):
    with pytest.raises(ValueError, match='needs a guided preset'):
        Detector(trained_dir, device=graph_device, cuda_graphs=True)


def test_graphs_need_a_cuda_device(trained_dir, run_expecting_error):
    assert 'needs a CUDA device' in run_expecting_error('test', trained_dir, '--device', 'cpu', '--cuda-graphs')


@pytest.mark.usefixtures('mmdet_scope')
def test_the_benchmark_of_the_graph_reads_back_only_the_counts(graph_device):
    workload = Workload(64, 64, torch.device(graph_device), loc_mask_ratio=0.1, batch_size=2)
    step = build_graph_factory(SMALL_CONFIG, workload)(torch.channels_last)
    step()
    assert count_operators(step).host_syncs == {'tolist': 1}
