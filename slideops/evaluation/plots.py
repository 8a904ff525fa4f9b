"""Each plot draws predictions on axes. `figure_of` gives one the size of a journal's column, with room for its text."""

import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import ecdf
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from . import survival
from .metrics import Floats, Predictions, average_precisions, summary

Plot = Callable[[Axes, Predictions], None]

_SIDE = 2.9  # inches, of the axes
_TEXT = 8  # points
_LINES = ("-", "--", "-.", ":")  # so that they are told apart in grey too


def blank_axes(title: str) -> Axes:
    """The text lies outside the figure, so save it with `bbox_inches="tight"`. Then no name can be clipped."""
    axes = Figure((_SIDE, _SIDE)).add_axes((0, 0, 1, 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=_TEXT)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set_fontsize(_TEXT + 1)
    axes.set_title(plain(title), fontsize=_TEXT + 1, loc="left")
    return axes


def figure_of(plot: Plot, predictions: Predictions, title: str) -> Figure:
    plot(axes := blank_axes(title), predictions)
    return finished(axes)


def finished(axes: Axes) -> Figure:
    if axes.get_legend_handles_labels()[0] and not axes.get_legend():
        _legend(axes, below=0.17)
    assert isinstance(axes.figure, Figure)
    return axes.figure


def plain(text: str, width: int = 52) -> str:
    """Matplotlib would read dollars as mathematics, and hide a legend entry that begins with an underscore."""
    escaped = textwrap.fill(text, width).replace("$", r"\$")
    return f"\u200b{escaped}" if text.startswith("_") else escaped


def colour(index: int) -> str:
    return to_hex(colormaps["tab10"](index % 10))


def style(index: int) -> dict[str, Any]:
    return {"color": colour(index), "linestyle": _LINES[index % len(_LINES)]}


def roc(axes: Axes, predictions: Predictions) -> None:
    measured = summary(predictions)
    _unit_square(axes, "1 − specificity", "Sensitivity")
    for line, name, positive, chances in _against_the_rest(predictions):
        label = plain(f"{name}: AUROC {measured[f'auroc/{name}']:.3f}")
        axes.plot(*roc_curve(positive, chances)[:2], label=label, **line)


def precision_recall(axes: Axes, predictions: Predictions) -> None:
    areas = average_precisions(predictions)
    _unit_square(axes, "Recall (sensitivity)", "Precision", diagonal=False)
    for line, name, positive, chances in _against_the_rest(predictions):
        precisions, recalls, _ = precision_recall_curve(positive, chances)
        label = plain(f"{name}: average precision {areas[name]:.3f}")
        axes.step(recalls, precisions, where="post", label=label, **line)


def calibration(axes: Axes, predictions: Predictions) -> None:
    """Each point holds as many cases as the next."""
    _unit_square(axes, "Predicted probability", "Observed share")
    for line, name, positive, chances in _against_the_rest(predictions):
        bins = int(np.clip(len(chances) // 20, 3, 10))
        observed, predicted = calibration_curve(positive, chances.clip(0, 1), n_bins=bins, strategy="quantile")
        axes.plot(predicted, observed, marker="o", markersize=3, label=plain(name), **line)


def confusion(axes: Axes, predictions: Predictions) -> None:
    """The shade is the share of the row."""
    counts = predictions.confusion()[:, :-1].astype(int)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [plain(name, 24) for name in predictions.classes]
    side = max(_SIDE, 0.15 * len(names) * (1 + max(name.count("\n") + 1 for name in names)))
    axes.set_position((0, 0, side / _SIDE, side / _SIDE))
    axes.pcolormesh(np.arange(len(names)), np.arange(len(names)), shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        ink = "w" if shares[row, column] > 0.5 else "k"
        axes.text(column, row, str(count), ha="center", va="center", color=ink, fontsize=_TEXT + 1)
    fit = max(map(len, predictions.classes)) * len(names) < 14 * side
    axes.set_xticks(range(len(names)), names, rotation=0 if fit else 90)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.spines[:].set_visible(True)
    axes.set(xlabel="Predicted", ylabel="Labelled")


def agreement(axes: Axes, predictions: Predictions) -> None:
    axes.axline((float(predictions.labels.mean()),) * 2, slope=1, color="0.7", linewidth=0.8)
    axes.scatter(predictions.calls, predictions.labels, 8, colour(0), alpha=0.5, linewidths=0)
    axes.set(xlabel="Predicted", ylabel="Labelled")


def residuals(axes: Axes, predictions: Predictions) -> None:
    axes.axhline(0, color="0.7", linewidth=0.8)
    axes.scatter(predictions.calls, predictions.labels - predictions.calls, 8, colour(0), alpha=0.5, linewidths=0)
    axes.set(xlabel="Predicted", ylabel="Labelled − predicted")


def kaplan_meier(axes: Axes, predictions: Predictions) -> None:
    """Bands are 95% intervals, and ticks mark censored patients."""
    axes.set(xlim=(0, 1.02 * np.abs(predictions.labels).max() or 1), ylim=(0, 1.03))
    axes.set(xlabel="Time", ylabel="Share free of the event")
    ticks = [own for own in axes.get_xticks() if own <= axes.get_xlim()[1]]
    at_height = axes.get_xaxis_transform()
    axes.text(0, -0.2, "Number at risk", transform=axes.transAxes, fontsize=_TEXT)
    for index, (name, labels) in enumerate(survival.risk_groups(predictions).items()):
        curve = ecdf(survival.censored_data(labels)).sf
        times = np.append(0, curve.quantiles)
        axes.step(times, np.append(1, curve.probabilities), where="post", label=name, **style(index))
        with warnings.catch_warnings(action="ignore"):  # there is no band where the curve is at 0 or 1
            low, high = (np.append(1, own.probabilities) for own in curve.confidence_interval(method="log-log"))
        axes.fill_between(times, low, high, step="post", color=colour(index), alpha=0.15, linewidth=0)
        censored = np.abs(labels[~survival.events_of(labels)])
        axes.plot(censored, curve.evaluate(censored), "|", color=colour(index), markersize=4, markeredgewidth=0.6)
        for tick in ticks:
            count = str(np.sum(np.abs(labels) >= tick))
            text = {"color": colour(index), "fontsize": _TEXT, "ha": "center"}
            axes.text(tick, -0.26 - 0.06 * index, count, text, transform=at_height)
    p = survival.log_rank_p(predictions)
    _legend(axes, below=0.36, title="" if p is None else f"Log-rank p = {p:.2g}")


def _legend(axes: Axes, below: float, title: str = "") -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, -below), "borderaxespad": 0, "borderpad": 0}
    axes.legend(**place, frameon=False, fontsize=_TEXT, title=title, title_fontsize=_TEXT, alignment="left")


def _unit_square(axes: Axes, across: str, up: str, diagonal: bool = True) -> None:
    if diagonal:
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up)


def _against_the_rest(predictions: Predictions) -> Iterator[tuple[dict[str, Any], str, NDArray[np.bool_], Floats]]:
    """Of two classes, only the second is drawn."""
    first = int(len(predictions.classes) == 2)
    for index, name in enumerate(predictions.classes[first:], first):
        if (positive := predictions.labels == index).any() and not positive.all():
            yield style(index - first), name, positive, predictions.probabilities[:, index]
