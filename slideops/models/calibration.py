"""From a method's scores to probabilities and a call, fitted on out-of-fold scores alone."""

from bisect import bisect_left

import numpy as np
from scipy.special import log_softmax, softmax

from ..settings import Settings
from .method import Scores
from .metrics import Floats, Integers

_TEMPERATURES = np.geomspace(0.02, 50, 201)


class Calibration(Settings):
    temperature: float = 1.0
    offsets: tuple[float, ...] = (0.0,)  # added to the log-probabilities to make the call, for a target sensitivity

    @classmethod
    def fit(
        cls, scores: Scores, labels: Integers, positive: int = -1, sensitivity: float | None = None
    ) -> "Calibration":
        temperature = _best_temperature(scores, labels)[0]
        offsets = np.zeros(scores.shape[1])
        if sensitivity is not None:
            margins = np.sort((2 * scores[:, positive] - scores.sum(axis=1))[labels == positive]) / temperature
            # A new positive case falls below the k-th lowest of n with a chance of k / (n + 1).
            lowest_kept = max(int((1 - sensitivity) * (len(margins) + 1) + 1e-9) - 1, 0)
            # A target is a floor: the threshold is never raised to miss cases that the model would have found.
            offsets[positive] = max(1e-6 - margins[lowest_kept], 0)
        return cls(temperature=temperature, offsets=tuple(offsets))

    def probabilities(self, scores: Scores) -> Floats:
        return np.asarray(softmax(scores / self.temperature, axis=-1))

    def support(self, scores: Scores) -> Floats:
        """The probabilities with the threshold moved to a half. The largest is the call."""
        return np.asarray(softmax(scores / self.temperature + self.offsets, axis=-1))


def balanced_loss(scores: Scores, labels: Integers) -> float:
    """What the search minimises: log loss at the best temperature, with the classes weighing the same."""
    return _best_temperature(scores, labels, 1 / np.bincount(labels)[labels])[1]


def _best_temperature(scores: Scores, labels: Integers, weights: Floats | None = None) -> tuple[float, float]:
    """With its log loss."""
    classes = scores.shape[1]
    doubt = 1 / (len(labels) + 2)  # the rule of succession: a small cohort with no error must not claim certainty
    targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))

    def loss(step: int) -> float:
        return float(np.average(-(targets * log_softmax(scores / _TEMPERATURES[step], 1)).sum(1), weights=weights))

    # The loss falls and then rises, so the turn can be found by halving.
    best = bisect_left(range(len(_TEMPERATURES) - 1), True, key=lambda step: loss(step + 1) >= loss(step))
    return float(_TEMPERATURES[best]), loss(best)
