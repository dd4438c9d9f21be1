"""Benchmark trained models against YOLO11n and YOLO11s, from a decoded image to its boxes, in interleaved rounds.

    python benchmarks/against_yolo.py PYTHON --model MODEL [--model MODEL ...] --images FILE ... [--device cuda]

PYTHON is the interpreter of a separate environment with Ultralytics, which is licensed under the AGPL. The YOLO
networks have random weights, so they detect nothing and their times exclude NMS. If a MODEL is an .onnx file, YOLO11n
also runs in onnxruntime, from its preprocessed input to its raw output.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

YOLO_NAMES = ('yolo11n', 'yolo11s')
ONNX_YOLO_NAME = 'yolo11n.onnx'
IMAGE_SIZE = 512
NUM_ROUNDS = 7


def measure_seconds_per_image(detector: Callable, images: list, batch_size: int) -> float:
    start_time = time.perf_counter()
    for start in range(0, len(images), batch_size):
        detector(images[start : start + batch_size])
    return (time.perf_counter() - start_time) / len(images)


def build_onnx_yolo(images: list, num_threads: int) -> Callable:
    """Return a function that runs the exported YOLO11n on inputs of the sizes that Ultralytics gives `images`."""
    import onnxruntime
    from ultralytics import YOLO
    from ultralytics.data.augment import LetterBox

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = num_threads
    options.add_session_config_entry('session.force_spinning_stop', '1')
    session = onnxruntime.InferenceSession(
        YOLO('yolo11n.yaml').export(format='onnx', dynamic=True, simplify=False), options
    )
    letterbox = LetterBox(IMAGE_SIZE, auto=True)
    inputs = {
        id(image): letterbox(image=image).transpose(2, 0, 1)[None].astype('float32', 'C') / 255 for image in images
    }
    return lambda batch: [session.run(None, {'images': inputs[id(image)]}) for image in batch]


def run_yolo_worker(num_threads: str, device: str, batch_size: str, *image_paths: str) -> None:
    """Run in the Ultralytics environment: read model names from stdin, and write one time per name to stdout."""
    import cv2
    import torch
    from ultralytics import YOLO

    images = [cv2.imread(path) for path in image_paths]
    options = {'imgsz': IMAGE_SIZE, 'device': device, 'verbose': False} | ({'half': True} if device == 'cuda' else {})
    models = {name: partial(YOLO(f'{name}.yaml'), **options) for name in YOLO_NAMES}
    for model in models.values():
        model(images[0])
    for name in map(str.strip, sys.stdin):
        if name not in models:
            models[name] = build_onnx_yolo(images, int(num_threads))
        torch.set_num_threads(int(num_threads))  # Ultralytics leaves one core idle
        print('seconds', measure_seconds_per_image(models[name], images, int(batch_size)), flush=True)


def compare_models() -> None:
    import torch

    from ga_plugin import Detector
    from ga_plugin.datasets.io.images import read_image

    parser = argparse.ArgumentParser()
    parser.add_argument('python')
    parser.add_argument('--model', action='append', required=True)
    parser.add_argument('--images', nargs='+', type=os.path.abspath, required=True)
    parser.add_argument('--device', choices=['cpu', 'cuda'], default='cpu', help='cuda implies --half --cuda-graphs')
    parser.add_argument('--batch-size', type=int, default=1, help='the images in one call')
    arguments = parser.parse_args()
    settings = map(str, (torch.get_num_threads(), arguments.device, arguments.batch_size))
    command = [os.path.abspath(arguments.python), os.path.abspath(__file__), 'worker', *settings, *arguments.images]
    environment = {**os.environ, 'YOLO_OFFLINE': 'True'}
    pipes = {'stdin': subprocess.PIPE, 'stdout': subprocess.PIPE, 'text': True}
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, cwd=directory, env=environment, **pipes) as worker,
    ):

        def measure_yolo_seconds(name: str) -> float:
            print(name, file=worker.stdin, flush=True)
            response = next(line for line in worker.stdout if line.startswith('seconds'))
            return float(response.split()[1])

        images = [read_image(path) for path in arguments.images]
        has_onnx = any(model.endswith('.onnx') for model in arguments.model)
        timers = {name: partial(measure_yolo_seconds, name) for name in [*YOLO_NAMES, *[ONNX_YOLO_NAME] * has_onnx]}
        is_cuda = arguments.device == 'cuda'
        for model in arguments.model:
            detector = Detector(model, device=arguments.device, half=is_cuda, cuda_graphs=is_cuda)
            timers[model] = partial(measure_seconds_per_image, detector, images, arguments.batch_size)
        _warmup, *rounds = ([1000 * timer() for timer in timers.values()] for _ in range(1 + NUM_ROUNDS))
    for name, times_ms in zip(timers, zip(*rounds, strict=True), strict=True):
        print(f'{name}: {statistics.median(times_ms):.1f} ms ({min(times_ms):.1f} to {max(times_ms):.1f})')


if __name__ == '__main__':
    if sys.argv[1:2] == ['worker']:
        run_yolo_worker(*sys.argv[2:])
    else:
        compare_models()
