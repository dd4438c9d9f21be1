import pytest
import torch

from ga_plugin.core.selection import select_cells

ASCENDING_SCORES = torch.arange(10.0)[None] / 10


@pytest.mark.parametrize(
    ('threshold', 'min_kept', 'max_kept', 'expected_inds'),
    [(0.65, 0.1, 0.5, [7, 8, 9]), (0, 0.1, 0.2, [8, 9]), (1, 0.1, 0.5, [9]), (1, 0, 1, []), (1, 1, 0.1, [*range(10)])],
)
def test_selected_fraction_is_clamped_to_min_kept_and_max_kept(threshold, min_kept, max_kept, expected_inds):
    mask = select_cells(ASCENDING_SCORES, torch.ones(1, 10, dtype=torch.bool), threshold, min_kept, max_kept).to_mask(
        10
    )
    assert mask[0].nonzero()[:, 0].tolist() == expected_inds


def test_selection_is_per_image_and_excludes_padding():
    valid_mask = torch.arange(10) < torch.tensor([[10], [10], [4]])
    mask = select_cells(
        torch.cat([ASCENDING_SCORES, ASCENDING_SCORES.flip(1) / 2, ASCENDING_SCORES]), valid_mask, 0.01, 0, 0.5
    ).to_mask(10)
    assert [row.nonzero()[:, 0].tolist() for row in mask] == [[5, 6, 7, 8, 9], [0, 1, 2, 3, 4], [2, 3]]
