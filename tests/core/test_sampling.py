import torch

from ga_plugin.core.matching import Matches
from ga_plugin.core.sampling import BalancedSampler


def test_negatives_fill_the_remainder_of_the_per_image_sample_count(seed):
    batch_idx = torch.arange(300) // 100
    index_in_image = torch.arange(300) % 100
    pos_mask = index_in_image < torch.tensor([40, 3, 0])[batch_idx]
    neg_mask = index_in_image >= torch.tensor([50, 50, 95])[batch_idx]
    matches = Matches(pos_mask, neg_mask, None, None)
    pos_inds, neg_inds = BalancedSampler(16, 0.5)(matches, batch_idx, 3)
    assert batch_idx[pos_inds].bincount(minlength=3).tolist() == [8, 3, 0]
    assert batch_idx[neg_inds].bincount().tolist() == [8, 13, 5]
    assert pos_mask[pos_inds].all()
    assert neg_mask[neg_inds].all()
    assert len(torch.cat([pos_inds, neg_inds]).unique()) == 37
    _, bounded_neg_inds = BalancedSampler(16, 0.5, neg_pos_ub=2)(matches, batch_idx, 3)
    assert batch_idx[bounded_neg_inds].bincount().tolist() == [8, 6, 2]


def test_instance_balanced_sampling_keeps_all_positives_of_a_gt_box_with_few(seed):
    gt_inds = torch.repeat_interleave(torch.tensor([500, 300, 2, 1, 4]))[torch.randperm(807)]
    batch_idx = (gt_inds == 4).long()
    pos_mask = torch.ones(807, dtype=torch.bool)
    pos_inds, _ = BalancedSampler(26, 0.5, instance_balanced=True)(
        Matches(pos_mask, ~pos_mask, gt_inds, None), batch_idx, 2
    )
    assert gt_inds[pos_inds.unique()].bincount().tolist() == [5, 5, 2, 1, 4]
