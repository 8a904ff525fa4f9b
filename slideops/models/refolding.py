"""A model's out-of-fold predictions under folds by patient are set against those under folds by site."""

from collections.abc import Sequence
from typing import Any

from ..evaluation.intervals import bootstrap, interval
from ..evaluation.metrics import Predictions, defined
from ..utils.names import metric_name
from .targets.target import Target


def refolded_figures(
    target: Target, by_patient: Predictions, by_site: Predictions, other_findings: Sequence[str]
) -> dict[str, Any]:
    return {
        "by_patient": target.metrics(by_patient),
        "by_site": target.metrics(by_site),
        "findings": [_about_the_folds(target, by_patient, by_site), *other_findings],
    }


def _about_the_folds(target: Target, by_patient: Predictions, by_site: Predictions) -> str:
    """The threshold may fail at a new site while the ranking holds, so both kinds of metric are tried."""
    mixed, whole = (defined(target.measure(own)) for own in (by_patient, by_site))
    draws = [bootstrap(own, measure=target.measure) for own in (by_patient, by_site)]
    names = dict.fromkeys([target.signal[0], target.ranked_by[0]])
    gaps = {name: bounds for name in names if (bounds := interval(draws[1][name] - draws[0][name]))}
    if not gaps:
        return "The figures with each site kept whole are undefined."
    figures = "; ".join(
        f"{metric_name(name)} {whole[name]:.3f} against {mixed[name]:.3f} (difference {low:+.3f} to {high:+.3f})"
        for name, (low, high) in gaps.items()
    )
    if any(high < 0 for _, high in gaps.values()):
        return (
            f"The model does worse at sites that it has not seen. With each site kept whole, against folds that mix "
            f"them: {figures}. Expect the lower figures at a new hospital."
        )
    return f"Keeping each site whole is not clearly worse than mixing them: {figures}."
