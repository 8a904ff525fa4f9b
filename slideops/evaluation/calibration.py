"""Calibration turns a method's scores into probabilities and a call. It is fitted on out-of-fold scores alone.

Methods train as if the classes were equally common, and the call keeps that, so that a rare class is still found.
The probabilities are those of the cohort as it is, which takes an intercept for each class.
"""

import numpy as np
from pydantic import Field
from scipy.special import log_softmax, softmax

from ..utils.settings import Settings
from .metrics import Floats, Integers, Scores

SHARPNESS = (0.02, 50.0)  # the bounds on one over the temperature
_PULL = 1e-3  # towards no change, which decides where the scores say nothing


class Calibration(Settings):
    temperature: float = 1.0
    intercepts: tuple[float, ...] = (0.0,)  # added to the scaled scores to make the probabilities
    offsets: tuple[float, ...] = (0.0,)  # added to them to make the call, for a target sensitivity
    # Added to them for the call too, where a method's scores do not by themselves weigh the classes equally.
    balance: tuple[float, ...] = Field((0.0,), exclude_if=lambda own: not any(own))

    @classmethod
    def fit(
        cls,
        scores: Scores,
        labels: Integers,
        positive: int = -1,
        sensitivity: float | None = None,
        balanced: bool = True,
    ) -> Calibration:
        temperature, intercepts = _likeliest(scores, labels)
        balance = np.zeros(1) if balanced else intercepts - np.log(_targets(labels, scores.shape[1]).mean(axis=0))
        offsets = offsets_for(scores / temperature + balance, labels, positive, sensitivity)
        return cls(
            temperature=temperature, intercepts=tuple(intercepts), offsets=tuple(offsets), balance=tuple(balance)
        )

    def probabilities(self, scores: Scores) -> Floats:
        return np.asarray(softmax(scores / self.temperature + self.intercepts, axis=-1))

    def support(self, scores: Scores) -> Floats:
        """Return the probabilities, were the classes equally common. The largest is the call."""
        return np.asarray(softmax(scores / self.temperature + self.balance + self.offsets, axis=-1))


def offsets_for(scaled: Scores, labels: Integers, positive: int, sensitivity: float | None) -> Floats:
    """Return what to add to these scores, which have their temperature, for the call to reach that sensitivity."""
    offsets = np.zeros(scaled.shape[1])
    if sensitivity is not None and positive in labels:
        margins = np.sort((2 * scaled[:, positive] - scaled.sum(axis=1))[labels == positive])
        # A new positive case falls below the k-th lowest of n with a chance of k / (n + 1).
        lowest_kept = max(int((1 - sensitivity) * (len(margins) + 1) + 1e-9) - 1, 0)
        # A target is a minimum: the threshold is never raised to miss cases that the model would have found.
        offsets[positive] = max(1e-6 - margins[lowest_kept], 0)
    return offsets


def balanced_fit(scores: Scores, labels: Integers) -> tuple[float, float]:
    """Return the factor on the scores that gives the least balanced log loss, and that loss."""
    from scipy.optimize import minimize_scalar

    if not np.isfinite(scores).all():
        return 1, np.inf
    targets = _targets(labels, scores.shape[1]) / np.bincount(labels)[labels, None] / len(set(labels))

    def loss(log_factor: float) -> float:
        return float(-(targets * log_softmax(scores * np.exp(log_factor), axis=1)).sum())

    best = minimize_scalar(loss, bounds=np.log(SHARPNESS), options={"xatol": 1e-3})
    return float(np.exp(best.x)), float(best.fun)


def _likeliest(scores: Scores, labels: Integers) -> tuple[float, Floats]:
    """Return the temperature and intercepts under which the labels are likeliest."""
    from scipy.optimize import minimize

    targets = _targets(labels, scores.shape[1])
    start = np.array([1, *np.log(targets.mean(axis=0))])

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        logs = log_softmax(scores * values[0] + values[1:], axis=1)
        errors = np.exp(logs) - targets
        moved = values - start
        gradient = np.array([(errors * scores).sum(), *errors.sum(axis=0)])
        return -(targets * logs).sum() + _PULL * moved @ moved / 2, gradient + _PULL * moved

    bounds = [SHARPNESS] + [(None, None)] * scores.shape[1]
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return float(1 / best[0]), best[1:]


def _targets(labels: Integers, classes: int) -> Floats:
    doubt = 1 / (len(labels) + 2)  # the rule of succession: a small cohort with no error must not claim certainty
    return np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))
