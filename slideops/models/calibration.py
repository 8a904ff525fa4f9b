"""From a method's scores to probabilities and a call, fitted on out-of-fold scores alone."""

import numpy as np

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
        temperature = float(_TEMPERATURES[_losses(scores, labels).mean(axis=1).argmin()])
        offsets = np.zeros(scores.shape[1])
        if sensitivity is not None:
            margins = np.sort((2 * scores[:, positive] - scores.sum(axis=1))[labels == positive]) / temperature
            # A new positive case falls below the k-th lowest of n with a chance of k / (n + 1).
            lowest_kept = max(int((1 - sensitivity) * (len(margins) + 1) + 1e-9) - 1, 0)
            # A target is a floor: the threshold is never raised to miss cases that the model would have found.
            offsets[positive] = max(1e-6 - margins[lowest_kept], 0)
        return cls(temperature=temperature, offsets=tuple(offsets))

    def probabilities(self, scores: Scores) -> Floats:
        return np.exp(log_softmax(scores / self.temperature))

    def support(self, scores: Scores) -> Floats:
        """The probabilities with the threshold moved to a half. The largest is the call."""
        return np.exp(log_softmax(scores / self.temperature + self.offsets))


def balanced_loss(scores: Scores, labels: Integers) -> float:
    """What the search minimises: log loss at the best temperature, with the classes weighing the same."""
    weights = 1 / np.bincount(labels)[labels]
    return float(np.average(_losses(scores, labels), axis=1, weights=weights).min())


def log_softmax(scores: Scores) -> Floats:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _losses(scores: Scores, labels: Integers) -> Floats:
    """temperature, case."""
    classes = scores.shape[1]
    doubt = 1 / (len(labels) + 2)  # the rule of succession: a small cohort with no error must not claim certainty
    targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))
    return np.stack([-(targets * log_softmax(scores / temperature)).sum(axis=1) for temperature in _TEMPERATURES])
