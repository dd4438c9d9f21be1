import pytest
import torch
from torchvision.ops import box_iou

from ga_plugin import AnchorGenerator
from ga_plugin.core import shape_targets
from ga_plugin.core.boxes import Boxes
from ga_plugin.core.location_targets import build_location_targets
from ga_plugin.core.matching import MatcherConfig
from ga_plugin.core.sampling import BalancedSampler
from ga_plugin.core.shape_targets import build_shape_targets
from tests.builders import build_pyramid_grid, generate_pyramid, generate_random_bboxes

GENERATOR = AnchorGenerator()
APPROX_SIZES = GENERATOR.get_sliding_window_sizes('cpu')
UNLIMITED_SAMPLER = BalancedSampler(10**6, 1)


@pytest.mark.parametrize('matcher_config', [MatcherConfig(0.7, 0.3, 0.3), MatcherConfig(0.5, 0.3, 0.0)])
def test_windowed_search_equals_exhaustive_matching(seed, matcher_config, monkeypatch):
    monkeypatch.setattr(shape_targets, 'BOXES_PER_CHUNK', 7)
    gt_bboxes = generate_random_bboxes(30, 200, 260, min_size=8)
    targets = build_shape_targets(
        build_pyramid_grid(200, 260), Boxes.from_xyxy_list([gt_bboxes]), APPROX_SIZES, matcher_config, UNLIMITED_SAMPLER
    )

    anchors = torch.cat(
        GENERATOR.grid_priors([feat.shape[2:] for feat in generate_pyramid(200, 260)], torch.float64, 'cpu')
    )
    max_shape_ious = box_iou(anchors, gt_bboxes.double()).view(-1, 9, 30).amax(1)
    low_quality_matches = (max_shape_ious >= max_shape_ious.amax(0) * (1 - 1e-6)) & (
        max_shape_ious >= matcher_config.min_pos_iou
    )
    pos_mask = low_quality_matches.any(1) | (max_shape_ious.amax(1) >= matcher_config.pos_iou_thr)
    gt_inds = torch.where(
        low_quality_matches.any(1), (max_shape_ious * low_quality_matches).argmax(1), max_shape_ious.argmax(1)
    )

    assert sorted(targets.flat_inds.tolist()) == pos_mask.nonzero()[:, 0].tolist()
    assert torch.equal(targets.gt_inds, gt_inds[targets.flat_inds])


def test_a_box_too_thin_for_every_anchor_has_targets_only_at_its_center_cells():
    grid = build_pyramid_grid(128, 256)
    matcher_config = MatcherConfig(0.7, 0.3, 0.3)
    thin_box = Boxes.from_xyxy_list([torch.tensor([[10.0, 60, 240, 70]])])
    assert len(build_shape_targets(grid, thin_box, APPROX_SIZES, matcher_config, UNLIMITED_SAMPLER).flat_inds) == 0
    loc_targets = build_location_targets(grid, thin_box, GENERATOR.get_guided_base_sizes('cpu'), 0.2, 0.5)
    targets = build_shape_targets(grid, thin_box, APPROX_SIZES, matcher_config, UNLIMITED_SAMPLER, loc_targets)
    assert sorted(targets.flat_inds.tolist()) == loc_targets.center_flat_inds.tolist()
    assert targets.gt_inds.unique().tolist() == [0]
