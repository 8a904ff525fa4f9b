"""These are the measures of survival. A label is a time, which is negative, or -0.0, where it is censored."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .metrics import Floats, Labels, Predictions

_PAIRS_AT_ONCE = 4_000_000


def events_of(labels: Labels) -> NDArray[np.bool_]:
    return np.asarray(~np.signbit(labels))


def cumulative_hazard(labels: Labels, times: Floats) -> Floats:
    """Return Nelson and Aalen's estimate from these labels, at these times."""
    deaths = np.sort(labels[events_of(labels)])
    at_risk = len(labels) - np.searchsorted(np.sort(np.abs(labels)), deaths)
    return np.asarray(np.append(0, np.cumsum(1 / at_risk))[np.searchsorted(deaths, times, "right")])


def concordance(predictions: Predictions, weights: Floats | None = None) -> Floats:
    """Return Harrell's c-index as lifelines defines it, but for all the weightings of a bootstrap at once."""
    weights = np.ones(len(predictions.labels)) if weights is None else weights
    totals = np.zeros((2, *weights.shape[:-1]))
    for rows, *matrices in _pairs(predictions):
        totals += [(weights[..., rows] @ matrix * weights).sum(-1) for matrix in matrices]
    with np.errstate(invalid="ignore"):
        return np.asarray(1 - totals[0] / totals[1])


def pairs_of_each(predictions: Predictions) -> Floats:
    """Return how many pairs each case is in that are in the wrong order, and how many in all."""
    counts = np.zeros((2, len(predictions.labels)))
    for rows, *matrices in _pairs(predictions):
        counts[:, rows] += np.sum(matrices, axis=2)
        counts += np.sum(matrices, axis=1)
    return counts


def discordances(predictions: Predictions) -> Floats:
    """Return a value for each case, whose mean is 1 − c and whose spread is that of a sample of independent cases."""
    wrong, pairs = pairs_of_each(predictions)
    if not pairs.any():
        return np.full(len(pairs), 0.5)
    share = wrong.sum() / pairs.sum()
    return np.asarray(share + 2 * (wrong - share * pairs) / pairs.mean())


def risk_groups(predictions: Predictions) -> dict[str, Labels]:
    """The line between them is 0, which training set. A median of these cases would be tuned to them."""
    high = predictions.calls > 0
    groups = {"Lower risk": predictions.labels[~high], "Higher risk": predictions.labels[high]}
    return {name: own for name, own in groups.items() if len(own)}


def censored_data(labels: Labels) -> object:
    from scipy.stats import CensoredData

    return CensoredData.right_censored(np.abs(labels), ~events_of(labels))


def log_rank_p(predictions: Predictions) -> float | None:
    from scipy.stats import logrank

    groups = list(map(censored_data, risk_groups(predictions).values()))
    with np.errstate(invalid="ignore", divide="ignore"):
        p = logrank(*groups).pvalue if len(groups) == 2 else np.nan
    return float(p) if np.isfinite(p) else None


def _pairs(predictions: Predictions) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
    """Yield some cases with the event, and for each other case whether the pair is out of order, and is comparable."""
    events = events_of(predictions.labels)
    times = np.abs(predictions.labels)
    risks = np.nan_to_num(predictions.calls)
    for rows in np.array_split(np.flatnonzero(events), events.sum() * len(times) // _PAIRS_AT_ONCE + 1):
        outlived = (times > times[rows, None]) | ((times == times[rows, None]) & ~events)
        yield rows, outlived * (1 + np.sign(risks - risks[rows, None])) / 2, outlived.astype(float)
