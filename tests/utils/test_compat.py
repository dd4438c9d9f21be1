import pytest
import torch
from mmcv import ops
from mmdet.models import FocalLoss
from mmengine.utils.dl_utils import mmcv_full_available

from ga_plugin.errors import InputError
from tests.builders import generate_random_bboxes


def test_mmdet_roi_align_needs_no_config_change():
    features = torch.randn(1, 3, 20, 30, requires_grad=True)
    rois = torch.cat([torch.zeros(9, 1), generate_random_bboxes(9, 80, 120)], dim=1)
    original, torchvision = (ops.RoIAlign(7, 0.25, use_torchvision=flag)(features, rois) for flag in (False, True))
    torch.testing.assert_close(original, torchvision)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), features) for out in (original, torchvision)))


def test_nms_gives_the_expected_indices():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 3]])
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5)[1].tolist() == [1, 2]


@pytest.mark.skipif(mmcv_full_available(), reason='a compiled mmcv has the operator')
def test_a_missing_operator_is_named_in_the_error():
    with pytest.raises(InputError, match="'softnms', which mmcv-lite does not have"):
        ops.soft_nms(torch.ones(1, 4), torch.ones(1))


@pytest.mark.skipif(mmcv_full_available(), reason='the compiled operator runs only on CUDA')
def test_the_focal_loss_operator_equals_mmdetections_python_one():
    logits = torch.randn(20, 3, requires_grad=True)
    labels = torch.randint(4, (20,))
    actual = ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, 'none').mean()
    expected = FocalLoss()(logits, labels)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, logits)) for loss in (actual, expected)))
