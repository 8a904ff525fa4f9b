"""Recipes are put in order, with their metrics and their paired differences."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...evaluation.intervals import Interval, interval
from ...evaluation.metrics import Floats, defined
from ...models.targets.target import Target
from .results import ComparisonResult

BASELINES = {"majority": "the majority class", "mean-colour": "mean colour alone", "site": "the site alone"}
DRAWS = 10_000


@dataclass(frozen=True)
class Ranked:
    recipe: str
    accuracy: float | None  # these three are of classes; `metrics` has those of any target
    balanced_accuracy: float | None
    auroc: float | None
    intervals: dict[str, Interval]  # 95%, by patient, for every metric
    against_best: dict[str, tuple[float, Interval]]  # this recipe less the best, paired
    beats_best: float | None  # the share of draws in which its accuracy is above the best recipe's
    metrics: dict[str, float | None]  # all of them, by class too
    floor: bool  # it is a baseline; --json has this name for it
    run_id: str


def rank(
    target: Target, results: Mapping[str, ComparisonResult], draws: Mapping[str, Mapping[str, Floats]]
) -> list[Ranked]:
    """The best comes first. `draws` holds each one's metrics over the same draws of patients."""
    measured = {name: defined(target.measure(own.predictions)) for name, own in results.items()}
    headline = {name: {metric: own[metric] or 0 for metric in target.headline} for name, own in measured.items()}
    order = sorted(results, key=lambda name: [-headline[name][metric] for metric in target.ranked_by])
    best = next((name for name in order if name not in BASELINES), order[0])
    to_beat = measured[best].get("accuracy")
    return [
        Ranked(
            recipe=name,
            **{metric: measured[name].get(metric) for metric in ("accuracy", "balanced_accuracy", "auroc")},
            intervals=target.intervals(results[name].predictions, draws[name]),
            against_best={
                metric: (value - headline[best][metric], interval(draws[name][metric] - draws[best][metric]))
                for metric, value in headline[name].items()
            },
            beats_best=None if to_beat is None else float(np.mean(draws[name]["accuracy"] > to_beat)),
            metrics=measured[name],
            floor=name in BASELINES,
            run_id=results[name].run_id,
        )
        for name in order
    ]
