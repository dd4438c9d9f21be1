"""From normalized pixels to detections, no shape and no branch of a guided preset depends on a tensor's values."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from ga_plugin.benchmark.sync_counter import count_operators
from ga_plugin.models.cuda_graphs import trace_function
from tests.builders import SMALL_CONFIG, SMALL_PRESET, build_model

IMG_SHAPES = [(96, 128), (70, 101)]
PRESET_OVERRIDES = {'model.roi_head.num_classes': 3, 'model.test_cfg.rcnn.refine_thr': 0.02}


def build_preset_function(overrides):
    model = build_model(SMALL_PRESET, PRESET_OVERRIDES | overrides)
    return lambda inputs, img_shapes: tuple(vars(model.predict_tensors(inputs, img_shapes)).values())


def build_head_function(overrides):
    head = build_model(SMALL_CONFIG, overrides).rpn_head

    def predict_proposals(inputs, img_shapes):
        pyramid = [inputs[:, :1, ::stride, ::stride].repeat(1, 32, 1, 1) for stride in (4, 8, 16, 32, 64)]
        proposals = head.predict_tensors(head.forward_dense(pyramid, img_shapes), head.get_postprocess_config())
        return tuple(vars(proposals).values())

    return predict_proposals


@pytest.fixture(
    params=[
        (build_preset_function, {}),
        (build_preset_function, {'model.backbone.model_name': 'mobilenetv4_conv_small_035'}),
        (build_head_function, {'model.rpn_head.stem': 'full', 'model.rpn_head.sample_spans': None}),
    ],
    ids=['accurate preset', 'fast preset', "the paper's head"],
)
def function(request):
    build_function, overrides = request.param
    with torch.no_grad():
        yield build_function(overrides)


def generate_inputs():
    return torch.randn(2, 3, *IMG_SHAPES[0]), torch.tensor(IMG_SHAPES)


def test_it_runs_on_fake_tensors_and_reads_no_value_back(function):
    inputs = generate_inputs()
    expected_shapes = [output.shape for output in function(*inputs)]
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:  # Without a shape environment, a dynamic shape raises.
        assert [output.shape for output in function(*map(mode.from_tensor, inputs))] == expected_shapes
    assert not count_operators(lambda: function(*inputs)).host_syncs


def test_it_compiles_as_one_graph(function):
    inputs = generate_inputs()
    torch.testing.assert_close(torch.compile(function, fullgraph=True, backend='eager')(*inputs), function(*inputs))


def test_the_trace_for_a_cuda_graph_holds_for_other_pixels_and_image_sizes(function):
    traced_function = trace_function(function, generate_inputs())
    inputs = generate_inputs()[0], torch.tensor([(50, 128), (96, 77)])
    expected = function(*inputs)
    assert expected[-1].any()
    torch.testing.assert_close(traced_function(*inputs), expected)


def test_skipping_the_padding_changes_no_detection(seed):
    model = build_model(
        SMALL_PRESET, PRESET_OVERRIDES | {'model.use_bfloat16': False, 'model.test_cfg.rcnn.score_thr': 0.008}
    )
    inputs = generate_inputs()
    expected, actual = (model.predict_tensors(*inputs, skips_padding) for skips_padding in (False, True))
    assert 0 < expected.valid_mask.sum() < expected.valid_mask.numel()
    for name in ('bboxes', 'scores', 'labels'):
        torch.testing.assert_close(
            getattr(actual, name)[actual.valid_mask], getattr(expected, name)[expected.valid_mask], rtol=1e-4, atol=1e-4
        )
