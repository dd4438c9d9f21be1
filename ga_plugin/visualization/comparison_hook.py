"""The images of `test --show-dir`: the ground truth on the left, and the detections on the right."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.structures.bbox import get_box_tensor
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from ga_plugin.checkpoint.saved_settings import get_intensity_range
from ga_plugin.datasets.io.images import read_image
from ga_plugin.datasets.masks import CroppedMask
from ga_plugin.visualization.detections import LabeledBox, assign_output_paths, draw_boxes, save_image


class ComparisonHook(Hook):
    """Saves a side-by-side comparison of each test image.

    Args:
        image_paths: All test images. An output keeps its image's path relative to their common directory.
        output_directory: The root of the outputs.
        class_names: The name of each label.
        score_thr: The lowest score that is drawn.
    """

    def __init__(
        self, image_paths: Sequence[Path], output_directory: Path, class_names: Sequence[str], score_thr: float
    ):
        root = os.path.commonpath([os.path.abspath(path.parent) for path in image_paths])
        relative_paths = {path: Path(os.path.relpath(path, root)) for path in image_paths}
        self.output_paths = assign_output_paths(relative_paths, output_directory)
        self.class_names = class_names
        self.score_thr = score_thr

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        intensity_range = get_intensity_range(runner.cfg)
        for data_sample in outputs:
            bgr = read_image(data_sample.img_path, intensity_range)
            pred_instances = data_sample.pred_instances
            pred_instances = pred_instances[pred_instances.scores >= self.score_thr]
            gt_image = draw_boxes(bgr, self._convert_instances(data_sample.get('gt_instances')))
            pred_image = draw_boxes(bgr, self._convert_instances(pred_instances))
            comparison = Image.new('RGB', (2 * gt_image.width, gt_image.height))
            comparison.paste(gt_image)
            comparison.paste(pred_image, (gt_image.width, 0))
            save_image(comparison, self.output_paths[Path(data_sample.img_path)])

    def _convert_instances(self, instances: Any) -> list[LabeledBox]:
        if not instances:
            return []
        bboxes = get_box_tensor(instances.bboxes).tolist()
        labels = instances.labels.tolist()
        scores = instances.scores.tolist() if 'scores' in instances else [None] * len(labels)
        cropped_masks = instances.get('patches') or [None] * len(labels)
        masks = instances.get('masks')
        if masks is not None:
            bitmasks = masks.to_ndarray() if hasattr(masks, 'to_ndarray') else masks.cpu().numpy()
            cropped_masks = [CroppedMask.from_bitmask(bitmask) for bitmask in bitmasks]
        return [
            LabeledBox(bbox, label, self.class_names[label], score, mask)
            for bbox, label, score, mask in zip(bboxes, labels, scores, cropped_masks, strict=True)
        ]
