"""Metrics count cases. Each takes any number of weightings at once, which is how patients are bootstrapped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

HEADLINE = ("accuracy", "balanced_accuracy", "auroc")
_WEIGHTS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Outcomes:
    """A model's answers on labelled cases."""

    classes: Sequence[str]
    labels: Integers
    predictions: Integers  # may be len(classes), for a case that got no answer among these classes
    probabilities: Floats
    patients: NDArray[np.str_]

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Outcomes":
        return Outcomes(self.classes, *(column[rows] for column in self._columns))

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(self.classes, *map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    @property
    def _columns(self) -> list[NDArray[Any]]:
        return [self.labels, self.predictions, self.probabilities, self.patients]

    def confusion(self, weights: Floats | None = None) -> Floats:
        """..., true class, called class; the last column counts cases with no answer."""
        count = len(self.classes)
        cells = np.eye(count * (count + 1))[self.labels * (count + 1) + self.predictions]
        totals = cells.sum(axis=0) if weights is None else weights @ cells
        return np.asarray(totals.reshape(*totals.shape[:-1], count, count + 1))


def measure(outcomes: Outcomes, weights: Floats | None = None) -> dict[str, Floats]:
    """Every metric by name; `name/class` is for one class against the rest. Undefined values are NaN."""
    weights = np.ones(len(outcomes.labels)) if weights is None else weights
    confusion = outcomes.confusion(weights)
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    actual, called, total = confusion.sum(-1), confusion.sum(-2)[..., :-1], confusion.sum((-1, -2))[..., None]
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
                [auroc(outcomes.labels == c, p, weights) for c, p in enumerate(outcomes.probabilities.T)], axis=-1
            ),
        }
        overall = {
            "accuracy": hits.sum(-1) / total[..., 0],
            "balanced_accuracy": _mean_of_defined(by_class["sensitivity"]),
            "auroc": _mean_of_defined(by_class["auroc"]),
            "one_vs_rest_accuracy": by_class["one_vs_rest_accuracy"].mean(-1),
        }
    return overall | {
        f"{name}/{label}": values[..., index]
        for name, values in by_class.items()
        for index, label in enumerate(outcomes.classes)
    }


def summary(outcomes: Outcomes) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in measure(outcomes).items()}


def why_undefined(outcomes: Outcomes) -> str:
    absent = [label for index, label in enumerate(outcomes.classes) if index not in outcomes.labels]
    return f"No case is labelled {' or '.join(absent)}, so the metrics that need one are undefined." if absent else ""


def auroc(positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> Floats:
    """The chance that a positive case outscores a negative one, with ties counting half."""
    if not len(scores):
        return np.full(weights.shape[:-1], np.nan)
    order = np.argsort(scores)
    ties = np.unique(scores[order], return_index=True)[1]
    above, below = (np.add.reduceat((weights * side)[..., order], ties, axis=-1) for side in (positive, ~positive))
    return np.asarray((above * (below.cumsum(-1) - below / 2)).sum(-1) / (above.sum(-1) * below.sum(-1)))


def roc_curve(positive: NDArray[np.bool_], scores: Floats) -> tuple[Floats, Floats]:
    """False and true positive rates, as the threshold falls."""
    thresholds = np.append(np.inf, np.unique(scores)[::-1])
    false, true = (1 - np.searchsorted(np.sort(s), thresholds) / len(s) for s in (scores[~positive], scores[positive]))
    return false, true


def bootstrap(outcomes: Outcomes, draws: int = 2000, seed: int = 0) -> dict[str, Floats]:
    """Each metric over draws of whole patients. Outcomes on the same cases get the same draws, and so are paired."""
    parts = [measure(outcomes, weights) for weights in _patient_draws(outcomes.patients, draws, seed)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def interval(draws: Floats) -> tuple[float, float] | None:
    """The central 95%."""
    defined = draws[~np.isnan(draws)]
    return (float(np.quantile(defined, 0.025)), float(np.quantile(defined, 0.975))) if len(defined) else None


def calibration_error(labels: Integers, probabilities: Floats, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    gaps = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), confidence - right)
    return float(np.abs(gaps).sum() / len(labels))


def _patient_draws(patients: NDArray[np.str_], draws: int, seed: int) -> Iterator[Floats]:
    names, patient_of = np.unique(patients, return_inverse=True)
    rng, at_once = np.random.default_rng(seed), max(1, _WEIGHTS_AT_ONCE // len(patients))
    for start in range(0, draws, at_once):
        counts = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), min(at_once, draws - start))
        yield counts[:, patient_of].astype(float)


def _mean_of_defined(values: Floats) -> Floats:
    return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1))
