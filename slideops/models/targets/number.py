"""This target is a measurement, such as a count of mutations or a share of stained cells."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from ...evaluation.calibration import SHARPNESS
from ...evaluation.metrics import Floats, Labels, Predictions, Scores, Verdict
from .quantity import FEWEST_TELLING, Quantity, plainly, why_no_number
from .target import TargetSettings, Wording

if TYPE_CHECKING:
    from torch import Tensor

    from ...evaluation.plots import Plot
    from ...evaluation.significance import Paired

_FARTHEST = 3  # standard deviations; a label beyond is taught as if it lay here, or it would decide all the training
_MOST_STRATA = 4


class Number(Quantity):
    kind: str = "number"
    bounds: tuple[float, float] | None = None  # of the training labels, which no call leaves
    error: float = 0  # that 95% of the out-of-fold calls were within

    headline = ("r2", "mae")
    ranked_by = ("r2",)
    signal = ("r2", 0)

    @classmethod
    def assumption(cls, columns: Sequence[str], classes: Sequence[str]) -> str:
        return f"the model predicts {columns[0]!r} as a number, and heat maps show what speaks for a higher one"

    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        problems, notes = super().doubts(labels, stated)
        if len(labels) < FEWEST_TELLING:
            problems.append(f"a number needs {FEWEST_TELLING} cases or more to be learnt from, and has {len(labels)}")
        return problems, notes

    def fault_in(self, label: str) -> str:
        return why_no_number(label)

    def strata(self, labels: Labels) -> list[str]:
        count = np.clip(len(labels) // FEWEST_TELLING, 2, _MOST_STRATA)
        cuts = np.quantile(np.nan_to_num(labels), np.arange(1, count) / count) if len(labels) else []
        return list(map(str, np.searchsorted(cuts, labels)))

    def taught(self, labels: Labels, trains: NDArray[np.bool_]) -> Labels:
        standardised = (labels - labels[trains].mean()) / (labels[trains].std() or 1)
        return np.asarray(standardised.clip(-_FARTHEST, _FARTHEST))

    def residuals(self, labels: Labels) -> Floats:
        return self.taught(labels, np.ones(len(labels), bool))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """It curves as cross-entropy does between two classes, so that a recipe's penalties suit both."""
        return (outputs[..., 0] - labels).square() / 8

    def scale_and_loss(self, scores: Scores, labels: Labels) -> tuple[float, float]:
        wanted = self.residuals(labels)
        factor = float(np.clip(_slope(scores[:, 0], wanted), *SHARPNESS))
        return factor, float(np.var(wanted - factor * scores[:, 0]))

    def calibrated(self, scores: Scores, labels: Labels) -> Self:
        """It is the line of least squares, which may be flat but never falls."""
        line = {
            "usual": float(labels.mean()),
            "slope": max(_slope(scores[:, 0], labels), 0),
            "centre": float(scores.mean()),
            "decimals": max(2 - math.floor(math.log10(labels.std() or 1)), 0),
            "bounds": (float(labels.min()), float(labels.max())),
        }
        calls = self.model_copy(update=line).predict(scores)[0]
        errors = {"spread": float(calls.std()), "error": float(np.quantile(np.abs(calls - labels), 0.95))}
        return self.model_copy(update=line | errors)

    def predict(self, scores: Scores) -> tuple[Labels, Floats]:
        calls, none = super().predict(scores)
        return calls.clip(*self.bounds) if self.bounds else calls, none

    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        labels = predictions.labels
        weights = np.ones(len(labels)) if weights is None else weights
        errors = _errors(predictions)
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = weights / weights.sum(-1, keepdims=True)
            centred = labels - labels[:1].sum()  # so that labels which are all alike have no variance at all
            variance = shares @ centred**2 - (shares @ centred) ** 2
            r2 = np.where(variance > 1e-12 * (shares @ centred**2), 1 - shares @ errors**2 / variance, np.nan)
            return {"r2": r2, "mae": weights @ np.abs(errors) / weights.sum(-1)}

    def wrongness(self, predictions: Predictions) -> Floats:
        return np.asarray(np.abs(predictions.calls - predictions.labels))

    def plots(self) -> dict[str, Plot]:
        from ...evaluation import plots

        return {"agreement": plots.agreement, "residuals": plots.residuals}

    def beats_champion(self, paired: Paired, margin: float) -> Verdict:
        from ...evaluation.significance import beats_champion

        return beats_champion(paired, lambda own: _errors(own) ** 2 / (own.labels.var() or 1), "1 − R²")

    @property
    def wording(self) -> Wording:
        return Wording(
            call="Value",
            gives="a number, within the range of the training labels",
            training=f"The loss was the squared error on standardised labels, which were cut off at {_FARTHEST} "
            "standard deviations. A line of least squares through the out-of-fold scores gave the predictions their "
            "scale, and they were kept within the range of the training labels.",
            metrics="We report the coefficient of determination (R²) and the mean absolute error (MAE).",
            typing="A number, such as 12.5",
        )

    def evidence_for(self, prediction: str) -> str:
        return "a higher value"

    def _note(self, call: float) -> str:
        return f"95% of this model's errors were within {plainly(round(self.error, self.decimals))}"


def _slope(scores: Floats, labels: Labels) -> float:
    return float(np.cov(scores, labels, ddof=0)[0, 1] / scores.var()) if np.ptp(scores) else 0


def _errors(predictions: Predictions) -> Floats:
    labels = predictions.labels
    return np.asarray(np.nan_to_num(predictions.calls, nan=labels.sum() / max(len(labels), 1)) - labels)
