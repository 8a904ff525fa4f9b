"""Joining the best candidates of a search. They share the encoder, so it costs next to nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..errors import SlideopsError
from .calibration import balanced_fit, balanced_loss
from .method import Scores
from .metrics import Integers

_LEAST_GAIN = 0.01  # of the loss, for another seat


def choose_committee(
    candidates: Sequence[Scores], labels: Integers, seats: int, rows: slice | NDArray[np.bool_] = slice(None)
) -> dict[int, float]:
    """Candidate → the weight of its scores, best first. A seat goes to whichever helps most on `rows`, even again."""
    # Scaled by all the cases, so that committees which different rows chose give scores on one scale.
    usable = {index: scores for index, scores in enumerate(candidates) if np.isfinite(scores).all()}
    if not usable:
        raise SlideopsError("Training diverged in every trial. Lower the recipe's learning_rate.")
    scales = {index: balanced_fit(scores, labels)[0] for index, scores in usable.items()}
    seated: list[int] = []
    total, loss = np.zeros_like(candidates[0][rows]), np.inf
    while len(seated) < seats:
        joined = {index: total + scales[index] * scores[rows] for index, scores in usable.items()}
        losses = {index: balanced_loss(own / (len(seated) + 1), labels[rows]) for index, own in joined.items()}
        best = min(losses, key=losses.__getitem__)
        if losses[best] > loss * (1 - _LEAST_GAIN):
            break
        seated.append(best)
        total, loss = joined[best], losses[best]
    return {index: seated.count(index) * scales[index] / len(seated) for index in seated}
