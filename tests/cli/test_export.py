import json
import math
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from ga_plugin import Detector
from ga_plugin.errors import InputError
from ga_plugin.export.check import MIN_MATCH_RATIO, check_onnx_model, count_matching_detections
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli
from tests.cli.processes import run_in_new_process
from tests.cli.test_family import write_small_config

# The operators of a guided preset that TensorRT 11.5 lists as supported, in onnx-tensorrt's docs/operators.md.
TENSORRT_OPERATORS = set(
    """Abs Add And AveragePool Cast CastLike Ceil Clip Concat Conv CumSum DepthToSpace Div Equal Erf Exp Expand
    Floor Gather GatherElements GatherND Gemm Greater GreaterOrEqual Identity LayerNormalization Less
    LessOrEqual MatMul Max MaxPool Min Mod Mul Not Or Pad Pow ReduceMean ReduceProd ReduceSum Relu Reshape
    Resize Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tile TopK Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)


@pytest.fixture
def run_openvino(monkeypatch):
    """Return a function that compiles model.onnx in OpenVINO, and returns its outputs for each of several inputs."""
    monkeypatch.setitem(sys.modules, 'openvino_telemetry', None)
    import openvino

    def run_model(*feeds):
        model = openvino.Core().compile_model('model.onnx', 'CPU', dict(INFERENCE_PRECISION_HINT='f32'))
        return [list(model(feed).values()) for feed in feeds]

    return run_model


def assert_same_detections(expected, actual):
    """Both are (boxes, scores, labels)."""
    expected, actual = (torch.from_numpy(np.column_stack(arrays)).float() for arrays in (expected, actual))
    count = max(len(expected), len(actual))
    # The runtimes order equal scores differently, and flat backgrounds have some.
    assert count_matching_detections(expected, actual) >= math.floor(MIN_MATCH_RATIO * count)


def assert_runtimes_match(image_path, model, checkpoint, options, run_openvino):
    session = onnxruntime.InferenceSession('model.onnx')
    sizes = ((192, 192), (333, 77), (50, 401), (640, 480), (40, 33))
    feeds = [dict(image=cv2.resize(cv2.imread(str(image_path)), size)) for size in sizes]
    for (width, height), feed, openvino_outputs in zip(sizes, feeds, run_openvino(*feeds), strict=True):
        scale = f'test_dataloader.dataset.pipeline.1.scale=({width},{height})'
        detections = Detector(model, checkpoint, 'cpu', [scale, *options])(feed['image'])
        assert detections or width < 192
        for outputs in (session.run(None, feed), openvino_outputs):
            assert_same_detections((detections.boxes, detections.scores, detections.labels), outputs)


def assert_batch_matches(shapes, run_openvino):
    """Run model.onnx on two images of different sizes, with noise as their padding. Return the detection counts."""
    session = onnxruntime.InferenceSession('model.onnx')
    images = np.random.default_rng(0).integers(0, 256, session.get_inputs()[0].shape, np.uint8)
    image_shapes = np.array([images.shape[1:3], (100, 77)])
    crops = [
        cv2.resize(cv2.imread(str(shapes / f'images/0-000{index + 1}.png')), tuple(image_shapes[index, ::-1]))
        for index in range(2)
    ]
    for canvas, crop in zip(images, crops, strict=True):
        canvas[: crop.shape[0], : crop.shape[1]] = crop
    feed = dict(images=images, image_shapes=image_shapes)
    # Each image alone, with black padding.
    expected = [Detector('model.onnx').model([crop])[0] for crop in crops]
    for *arrays, counts in (session.run(None, feed), *run_openvino(feed)):
        for index, instances in enumerate(expected):
            assert_same_detections(
                (instances.bboxes, instances.scores, instances.labels),
                [array[index, : counts[index]] for array in arrays],
            )
            assert not any(array[index, counts[index] :].any() for array in arrays)
    return counts


def test_both_runtimes_give_the_same_detections_at_any_size_and_none_on_a_blank_image(
    trained_dir, shapes, run_openvino
):
    config = SMALL_CONFIG
    checkpoint = get_last_checkpoint(trained_dir)
    image_path = shapes / 'images/1-0001.png'
    sparse_options = ['model.rpn_head.min_kept=0', 'model.rpn_head.loc_filter_thr=0.1']
    assert (
        run_cli(
            'export', config, checkpoint, '--out', 'model.onnx', '--check', image_path, '--cfg-options', *sparse_options
        )
        == 0
    )
    model = onnx.load('model.onnx')
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {''}
    assert not model.functions

    assert_runtimes_match(image_path, config, checkpoint, sparse_options, run_openvino)
    session = onnxruntime.InferenceSession('model.onnx')
    image = cv2.imread(str(image_path))
    blank_outputs = session.run(None, dict(image=np.full((64, 64, 3), np.median(image, axis=(0, 1)), np.uint8)))
    assert [output.shape for output in blank_outputs] == [(0, 4), (0,), (0,)]

    other_detector = Detector(config, checkpoint, 'cpu', ['model.rpn_head.score_with_location=False', *sparse_options])
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map['classes'])) == other_detector.classes
    with pytest.raises(InputError, match='matches only'):
        check_onnx_model(Path('model.onnx'), other_detector.model, dict(image=other_detector.prepare(image_path)))


def test_the_example_of_the_docs_gives_the_boxes_of_predict_for_a_preset(trained_preset_dir, shapes, run_openvino):
    image_path = shapes / 'images/1-0001.png'
    cv2.imwrite('image.jpg', cv2.resize(cv2.imread(str(image_path)), (301, 203)))
    run_in_new_process('export', trained_preset_dir, '--out', 'model.onnx', '--check', image_path)
    example = {}
    exec((Path(__file__).parents[2] / 'docs/export.md').read_text().split('```python')[1].split('```')[0], example)
    detector = Detector(trained_preset_dir, cfg_options=['model.use_bfloat16=False'])
    expected = detector('image.jpg').above()
    assert example['names'] == expected.names != []
    np.testing.assert_allclose(example['boxes'], expected.boxes, atol=0.05)
    assert_runtimes_match(image_path, trained_preset_dir, None, ['model.use_bfloat16=False'], run_openvino)

    exported = Detector('model.onnx')
    assert (exported.classes, exported.category_ids, exported.score_thr) == (
        detector.classes,
        detector.category_ids,
        detector.score_thr,
    )
    np.testing.assert_allclose(exported('image.jpg').above().boxes, expected.boxes, atol=0.05)
    assert run_cli('predict', 'model.onnx', 'image.jpg', '--out-dir', 'predicted') == 0
    assert run_cli('test', 'model.onnx', '--data', shapes, '--split', 'train', '--work-dir', 'tested') == 0
    expected_ap = detector.evaluate(shapes, 'train')['coco/bbox_mAP']
    assert read_metrics('tested')['coco/bbox_mAP'] == pytest.approx(expected_ap, abs=1e-3)
    assert expected_ap > 0.1

    model = onnx.load('model.onnx')  # A file with only the documented metadata.
    onnx.helper.set_model_props(
        model, {entry.key: entry.value for entry in model.metadata_props if entry.key != 'ga_plugin'}
    )
    onnx.save(model, 'minimal.onnx')
    assert Detector('minimal.onnx')('image.jpg').names == exported('image.jpg').names


def test_a_preset_with_fixed_shapes_has_only_static_operators_that_tensorrt_lists(
    trained_preset_dir, shapes, run_openvino
):
    Detector(trained_preset_dir).export('model.onnx', batch_size=2, input_size=(160, 192))
    assert assert_batch_matches(shapes, run_openvino).all()
    detector = Detector(trained_preset_dir, cfg_options=['model.use_bfloat16=False'])
    check_onnx_model(Path('model.onnx'), detector.model, dict(image=detector.prepare(shapes / 'images/0-0001.png')))
    graph = onnx.load('model.onnx').graph
    assert {node.op_type for node in graph.node} <= TENSORRT_OPERATORS
    assert [node.op_type for node in graph.node if 'images' in node.input] == ['Cast']  # uint8 is only an input type
    resize_modes = {
        attribute.s
        for node in graph.node
        if node.op_type == 'Resize'
        for attribute in node.attribute
        if attribute.name == 'mode'
    }
    assert resize_modes == {b'linear'}


def test_a_plain_rpn_with_no_second_stage_is_exported(shapes, run_openvino):
    config = write_small_config('rpn_r18_fpn')
    assert run_cli('train', config, '--data', shapes, '--work-dir', 'run', '--max-iters', 2) == 0
    assert (
        run_cli('export', 'run', '--out', 'model.onnx', '--batch-size', 2, '--check', shapes / 'images/1-0001.png') == 0
    )
    assert assert_batch_matches(shapes, run_openvino).min() > 10


def test_the_mmdet_roi_head_and_the_rpn_head_of_the_paper_are_exported(shapes, run_openvino):
    config = write_small_config('ga-faster-rcnn_r18_fpn')
    with open(config, 'a') as file:
        file.write(
            "model['roi_head'].update(type='StandardRoIHead', bbox_roi_extractor=dict(type='SingleRoIExtractor', "
            "roi_layer=dict(type='RoIAlign', output_size=7), out_channels=32, featmap_strides=[4, 8, 16, 32]))\n"
            "model['rpn_head'].update(stem='full', sample_spans=None)\n"
        )
    assert run_cli('train', config, '--data', shapes, '--work-dir', 'run', '--max-iters', 2) == 0
    assert (
        run_cli('export', 'run', '--out', 'model.onnx', '--batch-size', 2, '--check', shapes / 'images/1-0001.png') == 0
    )
    assert assert_batch_matches(shapes, run_openvino).min() > 10


def test_the_check_compares_the_folded_graph_with_the_unfolded_model(trained_dir, shapes, monkeypatch):
    norm_counts = {}

    def count_norms(name, module):
        norm_counts[name] = sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules())
        return b''

    monkeypatch.setattr('ga_plugin.export.conversion.convert_to_onnx', lambda module, *_: count_norms('graph', module))
    monkeypatch.setattr('ga_plugin.export.check.check_onnx_model', lambda _, module, __: count_norms('check', module))
    assert run_cli('export', trained_dir, '--out', 'model.onnx', '--check', shapes / 'images/1-0001.png') == 0
    assert norm_counts == dict(graph=0, check=20)  # ResNet-18 has 17 convolutions and 3 on its shortcuts


def test_what_cannot_be_exported_is_rejected(trained_dir, shapes, run_expecting_error):
    assert 'end in .onnx' in run_expecting_error(
        'export', SMALL_CONFIG, get_last_checkpoint(trained_dir), '--out', 'model.pth'
    )
    assert 'does not fit' in run_expecting_error(
        'export', 'compact/rpn_r18_fpn.py', get_last_checkpoint(trained_dir), '--out', 'a.onnx'
    )
    assert 'multiples of 32' in run_expecting_error('export', trained_dir, '--out', 'a.onnx', '--input-size', 100, 96)
    Path('other.onnx').write_bytes(b'corrupt')
    assert 'cannot load the model' in run_expecting_error('test', 'other.onnx')
    soft_nms_flags = ['--cfg-options', 'model.test_cfg.rcnn.nms.type=soft_nms']
    assert 'plain NMS' in run_expecting_error(
        'export', SMALL_CONFIG, get_last_checkpoint(trained_dir), '--out', 'a.onnx', *soft_nms_flags
    )
