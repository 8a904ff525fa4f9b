import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def member_weights(labels: NDArray[np.int64], folds: NDArray[np.int64]) -> Tensor:
    """case, member: zero on a member's own fold, and otherwise such that classes weigh the same. Columns average 1."""
    trains = folds[:, None] != np.arange(folds.max() + 1)
    counts = np.stack([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in trains.T], axis=1)
    weights = trains / np.maximum(counts[labels], 1)
    return torch.tensor(weights / weights.mean(axis=0), dtype=torch.float32)


def member_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """`logits` is case, member, class. Members share no weights, so the sum trains each as if it were alone."""
    losses = functional.cross_entropy(logits.mT, labels[:, None].expand(logits.shape[:2]), reduction="none")
    return (losses * weights).mean(0).sum()
