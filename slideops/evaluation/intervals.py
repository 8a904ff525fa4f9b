"""The intervals are 95% ones, and take whole patients. None claims a certainty that a small set cannot give."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from .metrics import Floats, Predictions, measure

Interval = tuple[float, float] | None
Measure = Callable[[Predictions, Floats | None], dict[str, Floats]]

_WEIGHTS_AT_ONCE = 2_000_000


def bootstrap(predictions: Predictions, draws: int = 2000, measure: Measure = measure) -> dict[str, Floats]:
    """Measure over draws of whole patients. Predictions on the same cases get the same draws, and so are paired."""
    parts = [measure(predictions, weights) for weights in _patient_draws(predictions.patients, draws)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def interval(draws: Floats) -> Interval:
    """Return the central 95%."""
    defined = draws[~np.isnan(draws)]
    return (float(np.quantile(defined, 0.025)), float(np.quantile(defined, 0.975))) if len(defined) else None


def intervals(
    predictions: Predictions, draws: Mapping[str, Floats] | None = None, measure: Measure = measure
) -> dict[str, Interval]:
    """Return an interval for every metric: exact for shares of cases, and from the bootstrap for the rest."""
    values = {name: float(value) for name, value in measure(predictions, None).items()}
    draws = draws or bootstrap(predictions, measure=measure)
    found = {name: interval(own) for name, own in draws.items()}
    classes = {predictions.classes[index]: predictions.labels == index for index in np.unique(predictions.labels)}
    for name, bounds in found.items():
        if bounds and np.isclose(*bounds) and values[name] >= 0:  # as when no case was called wrongly
            own = classes.get(name.partition("/")[2])
            groups = classes.values() if own is None or own.all() else (own, ~own)
            found[name] = _exact(values[name], min(len(set(predictions.patients[group])) for group in groups))
    for name, cases in _denominators(predictions).items():
        if cases.any():
            found[name] = _exact(
                values[name], _independent_cases(values[name], draws[name], predictions.patients[cases])
            )

    # The classes' own intervals, joined by the method of variance estimates recovery.
    names = [f"sensitivity/{predictions.classes[index]}" for index in np.unique(predictions.labels)]
    below, above = np.linalg.norm([np.subtract(found[name] or 0, values[name]) for name in names], axis=0) / len(names)
    found["balanced_accuracy"] = (
        values["balanced_accuracy"] - float(below),
        values["balanced_accuracy"] + float(above),
    )
    return found


def _denominators(predictions: Predictions) -> dict[str, NDArray[np.bool_]]:
    """For each metric that is a share of some cases, return those cases."""
    every = np.ones(len(predictions.labels), bool)
    found = {"accuracy": every}
    for index, name in enumerate(predictions.classes):
        found[f"sensitivity/{name}"] = predictions.labels == index
        found[f"specificity/{name}"] = predictions.labels != index
        found[f"precision/{name}"] = predictions.calls == index
        found[f"predicted_prevalence/{name}"] = found[f"one_vs_rest_accuracy/{name}"] = every
    return found


def _independent_cases(share: float, draws: Floats, patients: NDArray[np.str_]) -> float:
    """A patient's slides are worth more than one case only as far as the bootstrap shows (Korn and Graubard)."""
    variance = np.nanvar(draws)
    people = len(set(patients))
    return float(np.clip(share * (1 - share) / variance, people, len(patients))) if variance > 1e-12 else people


def _exact(share: float, count: float) -> tuple[float, float]:
    """Return Clopper and Pearson's interval."""
    from scipy.special import betaincinv

    hits, misses = share * count, (1 - share) * count
    low = betaincinv(hits, misses + 1, 0.025) if hits > 1e-9 else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses > 1e-9 else 1
    return float(low), float(high)


def _patient_draws(patients: NDArray[np.str_], draws: int) -> Iterator[Floats]:
    names, patient_of = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    at_once = max(1, _WEIGHTS_AT_ONCE // len(patients))
    for start in range(0, draws, at_once):
        counts = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), min(at_once, draws - start))
        yield counts[:, patient_of].astype(float)
