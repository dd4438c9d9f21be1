"""The transform that maps saved proposals to the coordinates of the augmented image."""

from typing import Any

import torch
from mmcv.transforms import BaseTransform
from mmdet.structures.bbox import HorizontalBoxes

from ga_plugin.errors import InputError
from ga_plugin.registry import TRANSFORMS
from ga_plugin.utils.setting_types import PositiveInt


@TRANSFORMS.register_module()
class LoadProposals(BaseTransform):
    """Apply the recorded resizing, flipping and cropping to saved proposals. Must directly precede `PackDetInputs`.

    Args:
        max_per_img: The number of highest-scoring proposals to load.
    """

    def __init__(self, max_per_img: PositiveInt = 300):
        self.max_per_img = max_per_img

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Add 'proposals', [N, 4] xyxy, and 'proposals_scores', [N], to `results`."""
        if 'saved_proposals' not in results:
            raise InputError(
                'This model has no first stage, so it needs saved proposals: train or test it on a '
                'ga_plugin.CocoDataset with `proposals`.'
            )
        proposals = torch.tensor(results['saved_proposals'][: self.max_per_img])
        boxes = HorizontalBoxes(proposals[:, :4])
        if results.get('homography_matrix') is not None:
            boxes.project_(results['homography_matrix'])
        boxes.clip_(results['img_shape'])
        valid_mask = boxes.areas > 0
        return {**results, 'proposals': boxes.tensor[valid_mask], 'proposals_scores': proposals[valid_mask, 4]}
