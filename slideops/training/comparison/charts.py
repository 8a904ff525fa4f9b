"""Most of the comparison's charts show one recipe, so that they stay legible however many there are."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from ...evaluation.metrics import Floats, Predictions
from ...evaluation.plots import Plot, blank_axes, colour, finished, plain
from ...utils.pages import data_uri

SWEPT = ("sensitivity", "specificity", "accuracy", "predicted_prevalence")
_MARKERS = "osD^v"


def chart(plot: Plot, predictions: Predictions) -> str:
    plot(axes := blank_axes(""), predictions)
    return _image(finished(axes))


def sweep(predictions: Predictions, thresholds: Floats, shares: Floats | None = None) -> dict[str, Floats]:
    """A case is positive if it is of any class but the mildest, and called so if its share or probability is above."""
    evidence = 1 - predictions.probabilities[:, 0] if shares is None else shares
    positive = predictions.labels > 0
    called = evidence > thresholds[:, None]
    counted = (called[:, positive], ~called[:, ~positive], called == positive, called)
    return {name: own.mean(axis=1) for name, own in zip(SWEPT, counted, strict=True) if own.size}


def sweep_chart(predictions: Predictions, shares: Floats | None) -> str:
    axes = blank_axes("")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    thresholds = np.linspace(0, 1, 101)
    for name, values in sweep(predictions, thresholds, shares).items():
        axes.plot(thresholds, values, color=colour(SWEPT.index(name)))
    axes.set_xlabel("Probability" if shares is None else "Share of positive patches")
    return _image(finished(axes))


def accuracy_by_factor(predictions: Predictions, factors: Floats) -> list[tuple[float, float, int]]:
    """Return the median factor, the accuracy and the number of cases, for each doubling of the factor."""
    right = predictions.labels == predictions.calls
    octaves = np.rint(np.log2(factors))
    groups = [octaves == octave for octave in np.unique(octaves)]
    return [(float(np.median(factors[own])), float(right[own].mean()), int(own.sum())) for own in groups]


def downscaling_chart(recipes: Mapping[str, list[tuple[float, float, int]]]) -> str:
    axes = Figure((9, 4), layout="constrained").add_subplot()
    for index, (name, points) in enumerate(recipes.items()):
        factors, accuracies, cases = np.array(points).T
        marker = _MARKERS[index // 10 % len(_MARKERS)]
        axes.plot(factors, accuracies, color=colour(index), marker=marker, markersize=4, label=plain(name[:40]))
        axes.scatter(factors, accuracies, 200 * cases / cases.sum(), colour(index), marker=marker, alpha=0.4)
    axes.set_xscale("log", base=2)
    axes.set(ylim=(0, 1.05), xlabel="Downscaling factor (area before / area after)", ylabel="Accuracy")
    axes.set_xlim(axes.get_xlim()[0] / 1.5, axes.get_xlim()[1] * 1.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    return _image(finished(axes))


def _image(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    return data_uri("svg+xml", file.getvalue())
