"""These figures show how well classes are predicted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from .metrics import Predictions, summary


def plain(text: str) -> str:
    """Matplotlib would read dollars as mathematics, and hide a legend entry that begins with an underscore."""
    escaped = text.replace("$", r"\$")
    return f"\u200b{escaped}" if text.startswith("_") else escaped


def confusion_figure(predictions: Predictions) -> Figure:
    counts = predictions.confusion()[:, :-1].astype(int)
    names = list(map(plain, predictions.classes))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    figure = Figure((5, 4.5))
    axes = figure.add_axes((0.32, 0.25, 0.63, 0.67))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.5 else "k")
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Called", ylabel="Labelled", title="Out of fold")
    return figure


def roc_figure(predictions: Predictions) -> Figure:
    figure = Figure((5, 4.5))
    measured = summary(predictions)
    axes = roc_axes(figure.add_axes((0.14, 0.12, 0.81, 0.8)))
    for index, name in list(enumerate(predictions.classes))[len(predictions.classes) == 2 :]:
        if (area := measured[f"auroc/{name}"]) is not None:
            curve = roc_curve(predictions.labels == index, predictions.probabilities[:, index])
            axes.plot(*curve[:2], label=f"{plain(name)}: {area:.3f}")
    axes.set_title("Out of fold, each class against the rest")
    axes.legend(loc="lower right", title="AUROC")
    return figure


def roc_axes(axes: Axes) -> Axes:
    axes.plot([0, 1], [0, 1], color="0.8", linestyle="--")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    return axes
