"""The second stage's scores, for evaluation, inference and the ONNX graph alike."""

from torch import Tensor


def compute_detection_scores(cls_probs: Tensor, proposal_scores: Tensor, proposal_power: float) -> Tensor:
    """Return `cls_probs`, [P, classes], multiplied by `proposal_scores`, [P], raised to `proposal_power`."""
    return cls_probs * proposal_scores[:, None] ** proposal_power
