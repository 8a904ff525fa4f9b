"""A report's figures are vector drawings, each as SVG and as PDF."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...evaluation.metrics import Predictions
from ...evaluation.plots import blank_axes, colour, figure_of, finished, plain, style
from ...models.artifacts import predictions_of
from ...models.targets.target import Target
from ...utils.names import metric_name
from ..promotion.results import SPLIT_NAMES, Measured, Results
from .folder import FIGURES

_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_LEAST_CASES_OF_A_SITE = 10


@dataclass(frozen=True)
class LearningCurve:
    """These are the out-of-fold predictions of the model's best trial, trained on more and more of the patients."""

    points: list[Predictions]
    table: pd.DataFrame  # the same, by case
    caveat: str = ""  # why there are none


def figure_files(results: Results, search: Mapping[str, Any], curve: LearningCurve, column: str) -> dict[str, bytes]:
    """`column` is that of the labels in the lab's table, which is all that tells a quantity's unit."""
    files = {}
    # Journals refuse the Type 3 fonts that Matplotlib would embed.
    with rc_context({"pdf.fonttype": 42, "svg.hashsalt": "slideops"}):
        for name, figure in _figures(results, search, curve, column):
            for form, metadata in _UNDATED.items():
                figure.savefig(file := io.BytesIO(), format=form, bbox_inches="tight", metadata=metadata)
                files[f"{FIGURES}/{name}.{form}"] = file.getvalue()
    return files


def _figures(
    results: Results, search: Mapping[str, Any], curve: LearningCurve, column: str
) -> Iterator[tuple[str, Figure]]:
    target = results.target
    sets = {SPLIT_NAMES[side]: own for side, own in results.predictions.items()}
    if results.refolded is not None:
        sets[f"Out of fold by {results.refolded_by}"] = predictions_of(results.refolded, target)
    for title, predictions in sets.items():
        for name, plot in target.plots().items():
            figure = figure_of(plot, predictions, f"{title}, {len(predictions.labels)} cases")
            if not target.classes:
                figure.axes[0].set_xlabel(f"{figure.axes[0].get_xlabel()} ({plain(column)})")
            yield f"{name}_{title.lower().replace(' ', '_')}", figure
    if search:
        yield "learning_by_round", _by_round(search["members"])
    if len(curve.points) > 1:
        yield "learning_by_patients", _by_patients(target, curve.points)
    if by_site := results.measured_by_site:
        shown = {
            name: own
            for name, own in by_site.sites.items()
            if own.cases >= _LEAST_CASES_OF_A_SITE and own.metrics[target.signal[0]] is not None
        }
        if shown:
            yield "sites", _sites(target, shown)


def _by_round(members: Sequence[Mapping[str, Any]]) -> Figure:
    axes = blank_axes("The trials that the model joins")
    for index, member in enumerate(members):
        rounds = np.arange(len(member["losses"])) + 1
        axes.plot(rounds, member["losses"], marker="o", markersize=3, label=plain(member["name"]), **style(index))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Round of training", ylabel="Out-of-fold loss")
    return finished(axes)


def _by_patients(target: Target, points: Sequence[Predictions]) -> Figure:
    name, chance = target.signal
    axes = blank_axes("The best trial, with 95% intervals")
    counts = [len(set(own.patients)) for own in points]
    measured = [Measured.of(target, own) for own in points]
    axes.axhline(chance, color="0.7", linewidth=0.8)
    axes.plot(counts, np.array([own.metrics[name] for own in measured], float), marker="o", markersize=3)
    lows, highs = np.transpose([own.intervals.get(name) or (np.nan, np.nan) for own in measured])
    axes.vlines(counts, lows, highs, colour(0))
    axes.set(xlim=(0, 1.05 * counts[-1]), xlabel="Patients in cross-validation")
    axes.set_ylabel(f"Out-of-fold {metric_name(name)}")
    return finished(axes)


def _sites(target: Target, sites: Mapping[str, Measured]) -> Figure:
    name, chance = target.signal
    axes = blank_axes("Each site, unseen in training")
    axes.set_position((0, 0, 1, max(0.3, len(sites) / 10)))
    order = sorted(sites, key=lambda site: sites[site].cases)
    axes.axvline(chance, color="0.7", linewidth=0.8)
    for row, site in enumerate(order):
        axes.hlines(row, *sites[site].intervals.get(name) or (np.nan, np.nan), colour(0))
    axes.plot([sites[site].metrics[name] or 0 for site in order], range(len(order)), "o", markersize=4)
    axes.set_yticks(range(len(order)), [plain(f"{site or 'Not given'} ({sites[site].cases})") for site in order])
    axes.set(xlabel=metric_name(name), ylim=(-0.7, len(order) - 0.3))
    return finished(axes)
