import json
import shutil
from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import yaml
from mmdet.apis import inference_detector, init_detector
from PIL import ExifTags, Image

from ga_plugin import Detector
from tests.builders import SMALL_CONFIG
from tests.cli.commands import get_last_checkpoint, read_metrics, run_cli
from tests.videos import make_frames, read_video, write_video


def read_predictions():
    """Return the records of predictions.json by file path."""
    return {record['file']: record for record in json.loads(Path('out/predictions.json').read_text())}


def assert_detections_close(actual, expected):
    assert len(expected) > 0
    for detection, other in zip(actual[:5], expected[:5], strict=True):
        assert detection['name'] == other['name']
        assert [detection['score'], *detection['bbox']] == pytest.approx([other['score'], *other['bbox']], abs=0.02)


def test_every_image_format_gives_the_same_detections_and_a_truncated_file_is_reported(trained_dir, shapes, capsys):
    Path('in/sub').mkdir(parents=True)
    gray_image = Image.open(shapes / 'images/0-0001.png').convert('L').crop((0, 0, 192, 150))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    gray_image.convert('RGB').save('in/plain.png')
    gray_image.save('in/sub/plain.PNG')
    gray_image.convert('RGBA').save('in/alpha.png')
    Image.fromarray(np.asarray(gray_image).astype(np.uint16) * 257).save('in/plain.tif')
    gray_image.transpose(Image.Transpose.ROTATE_90).save('in/rotated.png', exif=exif)
    gray_image.transpose(Image.Transpose.ROTATE_90).save('in/phone.jpg', exif=exif)
    shutil.copy(shapes / 'images/0-0002.png', 'in/larger.png')
    Path('in/broken.jpg').write_bytes(Path('in/phone.jpg').read_bytes()[:-200])

    assert run_cli('predict', SMALL_CONFIG, get_last_checkpoint(trained_dir), 'in', '--out-dir', 'out') == 1
    assert 'in/broken.jpg' in capsys.readouterr().err
    records = read_predictions()
    assert 'truncated' in records['in/broken.jpg']['error']
    assert (records['in/phone.jpg']['width'], records['in/phone.jpg']['height']) == (192, 150)
    assert len(list(Path('out/drawn').rglob('*.*'))) == 7
    assert Image.open('out/drawn/phone.jpg').size == (192, 150)

    assert run_cli('predict', SMALL_CONFIG, get_last_checkpoint(trained_dir), 'in/plain.png', '--out-dir', 'out') == 0
    for name in ('plain.png', 'sub/plain.PNG', 'alpha.png', 'plain.tif', 'rotated.png'):
        assert_detections_close(records[f'in/{name}']['detections'], read_predictions()['in/plain.png']['detections'])


def test_the_python_api_agrees_with_that_of_mmdetection_and_needs_no_dataset(trained_dir, shapes):
    image = shapes / 'images/1-0001.png'
    checkpoint = get_last_checkpoint(trained_dir)
    detections = Detector(SMALL_CONFIG, checkpoint)(image)
    assert not Path('work_dirs').exists()
    model = init_detector(str(trained_dir / 'small.py'), str(checkpoint), device='cpu')
    expected = inference_detector(model, str(image)).pred_instances
    assert detections
    np.testing.assert_allclose(detections.boxes, expected.bboxes, atol=0.01)  # batch normalization is folded
    names = model.dataset_meta['classes']
    assert [(detection.name, detection.category_id) for detection in detections] == [
        (names[label], label + 1) for label in expected.labels.tolist()
    ]


def test_bad_input_is_rejected(trained_dir, shapes, run_expecting_error):
    image = shapes / 'images/1-0001.png'
    checkpoint = get_last_checkpoint(trained_dir)
    assert 'does not fit' in run_expecting_error(
        'predict', 'compact/faster-rcnn_r18_fpn.py', checkpoint, image, '--out-dir', 'out'
    )
    assert "no file or directory 'missing'" in run_expecting_error(
        'predict', SMALL_CONFIG, checkpoint, 'missing', '--out-dir', 'out'
    )
    shutil.copytree(shapes / 'images', 'out/drawn')
    assert 'overwrite' in run_expecting_error('predict', SMALL_CONFIG, checkpoint, 'out/drawn', '--out-dir', 'out')


def test_the_detector_accepts_every_image_type_and_its_results_can_be_printed_and_drawn(trained_dir, shapes):
    detector = Detector(trained_dir)
    path = shapes / 'images/1-0001.png'
    pil_image = Image.open(path)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pil_image.transpose(Image.Transpose.ROTATE_90).save('rotated.png', exif=exif)
    detections = detector(path)
    sources = [str(path), pil_image, pil_image.convert('RGBA'), Image.open('rotated.png'), cv2.imread(str(path))]
    for other in detector(sources):
        np.testing.assert_allclose(other.boxes[:5], detections.boxes[:5], atol=0.02)
    assert detector([]) == []
    third_score = detections[2].score
    assert detector(path, score_thr=third_score) == detections.above(third_score) == detections[:3]
    assert detections.boxes.shape == (len(detections), 4)
    assert detections.masks.shape == (0, 192, 192)
    assert [detector.classes[label] for label in detections.labels] == detections.names
    assert f'{detections[0].name} {detections[0].score:.2f}' in repr(detections)
    assert np.array_equal(detections.draw(1), pil_image)
    assert not np.array_equal(detections.draw(), pil_image)
    for arguments in ([np.zeros((9, 9))], [path, 2], [None]):
        with pytest.raises(ValueError, match='must be'):
            detector(*arguments)


def test_a_video_gives_a_video_and_a_record_for_each_frame(trained_dir, shapes, run_expecting_error):
    Path('in').mkdir()
    writer = cv2.VideoWriter('in/clip.avi', cv2.VideoWriter.fourcc(*'FFV1'), 10, (192, 192))
    paths = sorted((shapes / 'images').iterdir()) * 2
    for path in paths:
        writer.write(cv2.imread(str(path)))
    writer.release()
    Path('in/broken.mp4').write_text('no video')
    for _ in range(2):  # the second run replaces the first run's output
        assert "first 'in/broken.mp4'" in run_expecting_error('predict', trained_dir, 'in', '--out-dir', 'out')
    _, *records = json.loads(Path('out/predictions.json').read_text())
    expected_frames = [(index, index / 10) for index in range(len(paths))]
    assert [(record['frame'], record['time']) for record in records] == expected_frames
    top_scores = [record['detections'][0]['score'] for record in records]
    assert top_scores == pytest.approx([detections[0].score for detections in Detector(trained_dir)(paths)], abs=1e-3)
    assert [path.name for path in Path('out/drawn').iterdir()] == ['clip.mp4']
    capture = cv2.VideoCapture('out/drawn/clip.mp4')
    assert capture.get(cv2.CAP_PROP_FPS) == 10
    assert sum(capture.grab() for _ in range(99)) == len(paths)
    shutil.copy('in/clip.avi', 'out/drawn/clip.mp4')
    assert 'overwrite' in run_expecting_error('predict', trained_dir, 'in', '--out-dir', 'out')


def read_frame_times():
    """Return the `time` of each record in predictions.json by file name, with 'error' for an error record."""
    times = defaultdict(list)
    for record in json.loads(Path('out/predictions.json').read_text()):
        times[Path(record['file']).name].append('error' if 'error' in record else record.get('time'))
    return times


def test_every_video_and_animation_is_drawn_with_its_timing_and_other_files_are_counted(trained_dir, capsys):
    Path('in').mkdir()
    frames = make_frames(3)
    write_video('in/broadcast.ts', frames, rate=10)
    write_video('in/flash.flv', frames, 'flv', 10)
    write_video('in/phone.3gp', frames, 'mpeg4', 10)
    write_video('in/fast.avi', frames, 'ffv1', Fraction(119947, 1000))
    write_video('in/variable.mkv', frames, times_ms=[0, 40, 1500])
    first_image, *other_images = map(Image.fromarray, make_frames(3, width=63))
    first_image.save('in/animated.gif', save_all=True, append_images=other_images, duration=[100, 300, 100])
    first_image.save('in/still.gif')
    Path('in/camera.raw').write_bytes(b'unknown')

    assert run_cli('predict', trained_dir, 'in', '--out-dir', 'out') == 0
    expected_times = dict.fromkeys(['broadcast.ts', 'flash.flv', 'phone.3gp'], (0, 0.1, 0.2))
    expected_times |= {'fast.avi': (0, 0.008, 0.017), 'variable.mkv': (0, 0.04, 1.5), 'animated.gif': (0, 0.1, 0.4)}
    assert read_frame_times() == {'still.gif': [None]} | {name: list(times) for name, times in expected_times.items()}
    assert "Ignored files: 1 with the suffix '.raw'" in capsys.readouterr().err
    for name, times in expected_times.items():
        drawn_path = Path('out/drawn', name).with_suffix('.mp4')
        assert read_video(drawn_path)[0] == pytest.approx(times, abs=1e-3)
        with av.open(str(drawn_path)) as container:
            decoder = container.streams.video[0].codec_context
            assert (decoder.name, decoder.pix_fmt) == ('h264', 'yuv420p')  # what browsers decode


def test_a_damaged_video_is_drawn_to_its_end_and_fails_the_command(trained_dir, run_expecting_error):
    path = write_video('clip.mp4', make_frames(12), 'mpeg4', 10)
    with av.open(str(path)) as container:
        packet = list(container.demux())[3]
    content = path.read_bytes()
    path.write_bytes(content[: packet.pos] + bytes(packet.size) + content[packet.pos + packet.size :])
    assert "first 'clip.mp4'" in run_expecting_error('predict', trained_dir, path, '--out-dir', 'out')
    expected_times = [index / 10 for index in range(12) if index != 3]
    assert read_frame_times()['clip.mp4'] == [*expected_times, 'error']
    assert read_video('out/drawn/clip.mp4')[0] == pytest.approx(expected_times)


def test_saved_labels_have_the_layouts_that_cvat_imports(trained_dir, shapes):
    Path('in').mkdir()
    shutil.copy(shapes / 'images/0-0001.png', 'in/#1 a.png')
    Image.open('in/#1 a.png').save('in/b.ppm')
    for format_name in ('coco', 'yolo', 'voc'):
        assert run_cli('predict', trained_dir, 'in', '--out-dir', 'out', '--save-as', format_name) == 0
    expected_patterns = {
        'coco': ['images/{}.png', 'annotations/instances_default.json'],
        'yolo': ['images/train/{}.png', 'labels/train/{}.txt', 'data.yaml', 'classes.txt', 'ultralytics/data.yaml'],
        'voc': ['JPEGImages/{}.png', 'Annotations/{}.xml', 'ImageSets/Main/default.txt', 'labelmap.txt'],
    }
    stems = ['_1 a', 'b']
    for format_name, patterns in expected_patterns.items():
        directory = Path('out', format_name)
        expected_paths = {directory / pattern.format(stem) for pattern in patterns for stem in stems}
        assert set(directory.rglob('*.*')) == expected_paths

    cvat_config = yaml.safe_load(Path('out/yolo/data.yaml').read_text())
    class_names = cvat_config.pop('names')
    assert cvat_config == {'train': 'images/train'}  # CVAT imports one subset for each key
    ultralytics_config = yaml.safe_load(Path('out/yolo/ultralytics/data.yaml').read_text())
    assert ultralytics_config == {'train': '../images/train', 'val': '../images/train', 'names': class_names}
    assert Path('out/voc/ImageSets/Main/default.txt').read_text().splitlines() == stems
    assert Path('out/voc/labelmap.txt').read_text().splitlines() == [f'{name}:::' for name in class_names.values()]


@pytest.mark.parametrize('format_name', ['coco', 'yolo', 'voc'])
def test_saved_labels_read_back_as_the_detections(trained_dir, shapes, run_expecting_error, format_name):
    shutil.copytree(shapes / 'images', 'in/train')
    Image.open('in/train/0-0002.png').save('in/0-0001.jpg')  # a second image of that name
    assert run_cli('predict', trained_dir, 'in', '--out-dir', 'in/out', '--save-as', format_name) == 0
    assert (
        run_cli('test', trained_dir, '--data', f'in/out/{format_name}', '--split', 'all', '--work-dir', 'tested') == 0
    )
    metrics = read_metrics('tested')
    detector = Detector(trained_dir)
    detection_count = sum(
        len(detections.above()) for detections in detector([*Path('in/train').iterdir(), 'in/0-0001.jpg'])
    )
    assert sum(value for name, value in metrics.items() if name.endswith('/boxes')) == detection_count > 20
    assert metrics['best_f1/f1'] == 1
    assert metrics['coco/bbox_mAP'] > (0.9 if format_name == 'voc' else 0.999)  # VOC rounds to integer pixels
    assert 'may have been corrected' in run_expecting_error(
        'predict', trained_dir, 'in', '--out-dir', 'in/out', '--save-as', format_name
    )
    assert run_cli('predict', trained_dir, 'in', '--out-dir', 'in/out') == 0
    assert len(json.loads(Path('in/out/predictions.json').read_text())) == 12
