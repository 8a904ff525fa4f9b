"""Metrics count cases. Each takes any number of weightings at once, which is how patients are bootstrapped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..utils.names import metric_name

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Labels = NDArray[Any]  # as the target encodes them; for classes, their indices
Scores = NDArray[np.float64]  # a method's outputs, on the last axis; for classes, log-probabilities up to a constant

HEADLINE = ("accuracy", "balanced_accuracy", "auroc")


@dataclass(frozen=True)
class Predictions:
    """These are a model's answers on labelled cases."""

    classes: Sequence[str]
    labels: Labels
    calls: Labels  # for classes, len(classes) stands for no answer among them
    probabilities: Floats
    patients: NDArray[np.str_]

    def __getitem__(self, rows: NDArray[np.bool_]) -> Predictions:
        return Predictions(self.classes, *(column[rows] for column in self._columns))

    def __add__(self, other: Predictions) -> Predictions:
        return Predictions(self.classes, *map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    @property
    def _columns(self) -> list[NDArray[Any]]:
        return [self.labels, self.calls, self.probabilities, self.patients]

    def confusion(self, weights: Floats | None = None) -> Floats:
        """The last two axes are the true class and the call. The last column counts cases with no answer."""
        count = len(self.classes)
        cells = np.eye(count * (count + 1))[self.labels * (count + 1) + self.calls]
        totals = cells.sum(axis=0) if weights is None else weights @ cells
        return np.asarray(totals.reshape(*totals.shape[:-1], count, count + 1))


@dataclass(frozen=True)
class Verdict:
    promote: bool
    reason: str
    evidence: dict[str, float] = field(default_factory=dict)


def measure(predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
    """Return every metric by name; `name/class` is for one class against the rest. Undefined values are NaN."""
    weights = np.ones(len(predictions.labels)) if weights is None else weights
    confusion = predictions.confusion(weights)
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    actual = confusion.sum(-1)
    called = confusion.sum(-2)[..., :-1]
    total = confusion.sum((-1, -2))[..., None]
    rejections = total - actual - called + hits
    with np.errstate(invalid="ignore", divide="ignore"):
        by_class = {
            "sensitivity": hits / actual,
            "specificity": rejections / (total - actual),
            "precision": hits / called,
            "f1": 2 * hits / (actual + called),
            "predicted_prevalence": called / total,
            "one_vs_rest_accuracy": (hits + rejections) / total,
            "auroc": np.stack(
                [auroc(predictions.labels == c, p, weights) for c, p in enumerate(predictions.probabilities.T)], axis=-1
            ),
        }
        # A mean over fewer classes is another measure, so a weighting that lacks one of them has none.
        present = np.bincount(predictions.labels, minlength=len(predictions.classes)) > 0
        overall = {
            "accuracy": hits.sum(-1) / total[..., 0],
            "balanced_accuracy": by_class["sensitivity"][..., present].sum(-1) / present.sum(),
            "auroc": by_class["auroc"][..., present].sum(-1) / present.sum(),
            "one_vs_rest_accuracy": by_class["one_vs_rest_accuracy"].mean(-1),
        }
    return overall | {
        f"{name}/{label}": values[..., index]
        for name, values in by_class.items()
        for index, label in enumerate(predictions.classes)
    }


def defined(measured: Mapping[str, Floats]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in measured.items()}


def summary(predictions: Predictions) -> dict[str, float | None]:
    return defined(measure(predictions))


def why_undefined(predictions: Predictions) -> str:
    absent = [label for index, label in enumerate(predictions.classes) if index not in predictions.labels]
    return f"No case is labelled {' or '.join(absent)}, so the metrics that need one are undefined." if absent else ""


def auroc(positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> Floats:
    """Return the chance that a positive case outscores a negative one, with ties counting half."""
    if not len(scores):
        return np.full(weights.shape[:-1], np.nan)
    order = np.argsort(scores)
    ties = np.unique(scores[order], return_index=True)[1]
    above, below = (np.add.reduceat((weights * side)[..., order], ties, axis=-1) for side in (positive, ~positive))
    return np.asarray((above * (below.cumsum(-1) - below / 2)).sum(-1) / (above.sum(-1) * below.sum(-1)))


def brier_scores(predictions: Predictions) -> Floats:
    """Return each case's squared error, from 0 to 1. A case with no answer has the worst."""
    truth = np.eye(len(predictions.classes))[predictions.labels]
    errors = ((predictions.probabilities - truth) ** 2).sum(axis=1) / 2
    return np.where(predictions.calls < len(predictions.classes), errors, 1)


def ranked_probability_scores(predictions: Predictions) -> Floats:
    """Return each case's mean Brier score over the questions "is it above this grade?"."""
    count = len(predictions.classes)
    gaps = (predictions.probabilities - np.eye(count)[predictions.labels]).cumsum(axis=1)
    return np.where(predictions.calls < count, (gaps**2).sum(axis=1) / (count - 1), 1)


def weighted_kappa(confusion: Floats) -> Floats:
    """Return Cohen's, with quadratic weights. A case with no answer counts as called the farthest grade."""
    grades = np.arange(confusion.shape[-2])
    costs = (grades[:, None] - grades) ** 2
    costs = np.column_stack([costs, costs.max(axis=1)])
    with np.errstate(invalid="ignore", divide="ignore"):
        by_chance = ((confusion.sum(-1) @ costs) * confusion.sum(-2)).sum(-1) / confusion.sum((-1, -2))
        return np.asarray(1 - (confusion * costs).sum((-1, -2)) / by_chance)


def average_precisions(predictions: Predictions) -> dict[str, float]:
    """Return that of each class which has cases, against the rest."""
    from sklearn.metrics import average_precision_score

    return {
        predictions.classes[index]: average_precision_score(predictions.labels == index, own)
        for index, own in enumerate(predictions.probabilities.T)
        if index in predictions.labels
    }


def calibration_errors(labels: Integers, probabilities: Floats, bins: int = 10) -> Floats:
    """For each class, return the mean gap between its probability and how often it is the label, over equal bins."""
    binned = np.minimum(probabilities * bins, bins - 1).astype(int)
    excess = probabilities - np.eye(probabilities.shape[1])[labels]
    gaps = [np.abs(np.bincount(own, gap)).sum() for own, gap in zip(binned.T, excess.T, strict=True)]
    return np.asarray(np.divide(gaps, len(labels)))


Metrics = dict[str, float | int | str | None]


def in_words(values: Metrics) -> str:
    """The headline metrics are those that come before the count of cases."""
    names = takewhile(lambda name: name != "cases", values)
    figures = {metric_name(name): "undefined" if values[name] is None else f"{values[name]:.3f}" for name in names}
    shown = ", ".join(f"{name} {figure}" for name, figure in figures.items())
    return f"{shown} on {values['cases']} cases from {values['patients']} patients. {values['note']}".strip()
