import numpy as np
import pytest
from mmcv.transforms import Compose


@pytest.mark.usefixtures('mmdet_scope')
def test_proposals_follow_resizing_and_flipping():
    transforms = [
        dict(type='Resize', scale=(100, 100), keep_ratio=True),
        dict(type='RandomFlip', prob=1.0),
        dict(type='ga_plugin.LoadProposals', max_per_img=2),
    ]
    saved = np.array([[20, 10, 60, 30, 0.75], [200, 0, 200, 50, 0.5], [0, 0, 9, 9, 0.25]], dtype=np.float32)
    results = Compose(transforms)(dict(img=np.zeros((100, 200, 3), np.uint8), saved_proposals=saved))
    assert results['proposals'].tolist() == [
        [70, 5, 90, 15]
    ]  # the second has no area, and the third exceeds max_per_img
    assert results['proposals_scores'].tolist() == [0.75]
