import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .metrics import Integers


def member_weights(labels: Integers, folds: Integers, members: int) -> Tensor:
    """case, member: zero on a member's own fold, and otherwise such that classes weigh the same. Columns average 1."""
    trains = folds[:, None] != np.arange(members)
    weights = trains / np.stack([np.bincount(labels, own) for own in trains.T], axis=1)[labels].clip(min=1)
    return torch.tensor(weights * len(labels) / weights.sum(axis=0).clip(min=1), dtype=torch.float32)


def member_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """`logits` is case, member, class. Members share no weights, so the sum trains each as if it were alone."""
    losses = functional.cross_entropy(logits.mT, labels[:, None].expand(logits.shape[:2]), reduction="none")
    return (losses * weights).mean(0).sum()
