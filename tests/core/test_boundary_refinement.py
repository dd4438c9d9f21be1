import torch
from torchvision.ops import box_iou

from ga_plugin.core.boundary_refinement import ROI_SCALE, ROI_SIZE, BoundaryRefineHead


def make_examples(count):
    """Return RoI features, coarse boxes and gt boxes. A feature is proportional to the gt box's area in its cell."""
    coarse_bboxes = torch.tensor([-0.5, -0.5, 0.5, 0.5]).expand(count, 4)
    gt_bboxes = coarse_bboxes + 0.4 * (torch.rand(count, 4) - 0.5)
    cell_borders = (torch.arange(ROI_SIZE + 1) / ROI_SIZE - 0.5) * ROI_SCALE
    x_coverage, y_coverage = (
        cell_borders.clamp(gt_bboxes[:, [axis]], gt_bboxes[:, [axis + 2]]).diff() * ROI_SIZE / ROI_SCALE
        for axis in (0, 1)
    )
    coverage = y_coverage[:, None, :, None] * x_coverage[:, None, None]
    roi_feats = coverage.expand(-1, 8, -1, -1) * torch.linspace(-2, 2, 8)[:, None, None]
    return roi_feats, coarse_bboxes, gt_bboxes


def test_head_starts_near_the_coarse_box_and_learns_subcell_boundaries():
    head = BoundaryRefineHead(8)
    roi_feats, coarse_bboxes, gt_bboxes = make_examples(64)
    assert box_iou(head(roi_feats, coarse_bboxes)[0], coarse_bboxes).diag().min() > 0.75
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(80):
        *inputs, target_bboxes = make_examples(16)
        optimizer.zero_grad()
        (head(*inputs)[0] - target_bboxes).abs().mean().backward()
        optimizer.step()
    assert (
        (head(roi_feats, coarse_bboxes)[0] - gt_bboxes).abs().mean()
        < ROI_SCALE / ROI_SIZE / 4
        < (coarse_bboxes - gt_bboxes).abs().mean()
    )
