"""Measure the time that report.html adds to `ga-plugin test`, on DATA/val.json repeated up to NUM_IMAGES images.

python benchmarks/report_share.py MODEL DATA NUM_IMAGES
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from ga_plugin.cli import main  # isort: skip
from ga_plugin.apis import test
from ga_plugin.evaluation import coco_metric, proposal_prediction
from ga_plugin.evaluation.error_analysis import ErrorAnalysis
from ga_plugin.evaluation.proposal_misses import diagnose_proposal_misses
from ga_plugin.visualization.report import write_report

seconds_by_name: dict[str, float] = defaultdict(float)


def instrument_function(module: object, function: Callable[..., object]) -> None:
    """Patch `module`'s reference to `function`, to add the duration of each call to `seconds_by_name`."""
    name = function.__name__
    assert getattr(module, name) is function

    def call_with_timer(*args: object, **kwargs: object) -> object:
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        seconds_by_name[name] += time.perf_counter() - start_time
        return result

    setattr(module, name, call_with_timer)


def repeat_dataset(dataset: dict, num_images: int) -> dict:
    """Return the COCO `dataset` with its images and annotations repeated up to `num_images` images."""
    annotations_by_image_id = defaultdict(list)
    for annotation in dataset['annotations']:
        annotations_by_image_id[annotation['image_id']].append(annotation)
    images = []
    annotations = []
    for index in range(num_images):
        image = dataset['images'][index % len(dataset['images'])]
        images.append({**image, 'id': index})
        annotations += [{**annotation, 'image_id': index} for annotation in annotations_by_image_id[image['id']]]
    return {**dataset, 'images': images, 'annotations': annotations}


def measure_report_overhead(model: str, data_dir: Path, num_images: int) -> None:
    instrument_function(proposal_prediction, diagnose_proposal_misses)
    instrument_function(coco_metric, ErrorAnalysis)
    instrument_function(test, write_report)
    evaluate_name = test.evaluate.__name__
    instrument_function(test, test.evaluate)
    dataset = repeat_dataset(json.loads((data_dir / 'val.json').read_bytes()), num_images)
    with TemporaryDirectory() as work_dir:
        annotation_path = Path(work_dir, 'val.json')
        annotation_path.write_text(json.dumps(dataset))
        flags = ['--val-ann', str(annotation_path), '--images', str(data_dir.absolute()), '--work-dir', work_dir]
        if exit_code := main(['test', model, *flags]):
            sys.exit(exit_code)
    total_seconds = seconds_by_name.pop(evaluate_name)
    report_seconds = sum(seconds_by_name.values())
    base_seconds = total_seconds - report_seconds
    print(f'The report adds {report_seconds:.1f} s to {base_seconds:.0f} s, or {report_seconds / base_seconds:.1%}.')


if __name__ == '__main__':
    measure_report_overhead(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
