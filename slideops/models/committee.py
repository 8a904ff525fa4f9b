"""Joining the best candidates of a search. They share the encoder, so it costs next to nothing."""

from collections.abc import Sequence

import numpy as np

from .calibration import Calibration, balanced_loss
from .method import Scores
from .metrics import Integers

_LEAST_GAIN = 0.01  # of the loss, for another seat


def choose_committee(candidates: Sequence[Scores], labels: Integers, seats: int) -> dict[int, float]:
    """Candidate → the weight of its scores, best first. Each seat goes to whichever helps most, even again."""
    scales = [1 / Calibration.fit(scores, labels).temperature for scores in candidates]
    seated: list[int] = []
    total, loss = np.zeros_like(candidates[0]), np.inf
    while len(seated) < seats:
        joined = [total + scale * scores for scale, scores in zip(scales, candidates, strict=True)]
        losses = [balanced_loss(scores / (len(seated) + 1), labels) for scores in joined]
        if min(losses) > loss * (1 - _LEAST_GAIN):
            break
        seated.append(int(np.argmin(losses)))
        total, loss = joined[seated[-1]], min(losses)
    return {index: seated.count(index) * scales[index] / len(seated) for index in seated}
