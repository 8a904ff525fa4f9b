"""Joining the best candidates of a search. They share the encoder, so it costs next to nothing."""

from collections.abc import Sequence

import numpy as np

from .calibration import Calibration, balanced_loss
from .method import Scores
from .metrics import Integers


def choose_committee(candidates: Sequence[Scores], labels: Integers, seats: int) -> dict[int, float]:
    """Candidate → the weight of its scores, best first. Each seat goes to whichever helps most, even again."""
    scales = [1 / Calibration.fit(scores, labels).temperature for scores in candidates]
    total, weights = np.zeros_like(candidates[0]), dict[int, float]()
    for _ in range(seats):
        trials = [total + scale * scores / seats for scale, scores in zip(scales, candidates, strict=True)]
        best = int(np.argmin([balanced_loss(scores, labels) for scores in trials]))
        total, weights[best] = trials[best], weights.get(best, 0) + scales[best] / seats
    return weights
