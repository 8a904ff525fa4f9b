"""Joining the best candidates of a search. They share the encoder, so it costs next to nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .calibration import Calibration, balanced_loss
from .method import Scores
from .metrics import Integers

_LEAST_GAIN = 0.01  # of the loss, for another seat


def choose_committee(
    candidates: Sequence[Scores], labels: Integers, seats: int, rows: slice | NDArray[np.bool_] = slice(None)
) -> dict[int, float]:
    """Candidate → the weight of its scores, best first. A seat goes to whichever helps most on `rows`, even again."""
    # Scaled by all the cases, so that committees which different rows chose give scores on one scale.
    scales = [1 / Calibration.fit(scores, labels).temperature for scores in candidates]
    seated: list[int] = []
    total, loss = np.zeros_like(candidates[0][rows]), np.inf
    while len(seated) < seats:
        joined = [total + scale * scores[rows] for scale, scores in zip(scales, candidates, strict=True)]
        losses = [balanced_loss(scores / (len(seated) + 1), labels[rows]) for scores in joined]
        if min(losses) > loss * (1 - _LEAST_GAIN):
            break
        seated.append(int(np.argmin(losses)))
        total, loss = joined[seated[-1]], min(losses)
    return {index: seated.count(index) * scales[index] / len(seated) for index in seated}
