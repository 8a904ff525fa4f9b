"""A comparison is shown as one page."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ...evaluation.metrics import summary
from ...evaluation.plots import colour
from ...utils.pages import templates_beside
from . import charts
from .findings import Comparison
from .ranking import DRAWS
from .results import ComparisonResult, on_shared_cases

_AGGREGATIONS = {
    "vote": "Majority vote",
    "share": "Share of positive patches",
    "mean": "Mean probability",
    "cluster": "Larger of two clusters",
}
_MOST_SIZES = 5


def render_comparison(comparison: Comparison, results: Sequence[ComparisonResult], about: Mapping[str, str]) -> str:
    """`about` names the study and its data version."""
    by_name = on_shared_cases(results)
    ranked = {ranked.recipe: by_name[ranked.recipe] for ranked in comparison.recipes}
    models = {s.recipe: ranked[s.recipe] for s in comparison.recipes if not s.floor} or ranked
    best = next(iter(models.values()))
    sizes = _size_groups(best.sizes)
    right = {name: own.predictions.labels == own.predictions.calls for name, own in ranked.items()}
    scaled = {name: own for name, own in models.items() if "share" in own.variants or (own.downscaling != 1).any()}
    factors = {name: charts.accuracy_by_factor(own.predictions, own.downscaling) for name, own in scaled.items()}
    target = best.target
    has_positives = len(target.classes) == 2 or (target.classes and target.ordered)
    plot = next(iter(target.plots().values()))
    page = templates_beside(__file__).get_template("comparison.html")
    return page.render(
        comparison=comparison,
        about=about,
        date=datetime.now(UTC).date(),
        target=target,
        results=ranked,
        best=best,
        left_out=len({name for result in results for name in result.names}) - len(best.names),
        draws=DRAWS,
        aggregations={
            name: {_AGGREGATIONS.get(rule, rule): summary(predictions) for rule, predictions in own.variants.items()}
            for name, own in ranked.items()
            if len(own.variants) > 1
        },
        sizes={size: int(cases.sum()) for size, cases in sizes.items()} if len(sizes) > 1 and target.classes else {},
        by_size={name: [own[cases].mean() for cases in sizes.values()] for name, own in right.items()},
        curves={name: charts.chart(plot, own.predictions) for name, own in ranked.items()},
        sweeps={name: charts.sweep_chart(own.predictions, own.shares) for name, own in models.items() if has_positives},
        swept=charts.SWEPT,
        colour=colour,
        downscaling=factors and charts.downscaling_chart(factors),
    )


def _size_groups(sizes: Sequence[tuple[int, int]]) -> dict[str, NDArray[np.bool_]]:
    """Group by each size where they are few, and otherwise quarters by area."""
    sides = np.array(sizes)
    areas = np.prod(sizes, axis=1)
    if len(distinct := sorted(set(sizes), key=math.prod)) <= _MOST_SIZES:
        return {_in_words(size): (sides == size).all(axis=1) for size in distinct}
    quarters = np.searchsorted(np.quantile(areas, [0.25, 0.5, 0.75]), areas)
    groups = [quarters == quarter for quarter in np.unique(quarters)]
    return {f"Up to {_in_words(max(compress(sizes, own), key=math.prod))}": own for own in groups}


def _in_words(size: tuple[int, int]) -> str:
    return f"{size[0]:,} × {size[1]:,} px"
