"""This target is a grade: one of several classes in order, where a call is the worse the further off it is."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from ...errors import SlideopsError
from ...evaluation import metrics
from ...evaluation.metrics import Floats, Integers, Predictions
from .classes import Classes
from .target import TargetSettings, Wording

if TYPE_CHECKING:
    from torch import Tensor

_NO_ORDER = "grades need an order, and none is guessed. List them all, from lowest to highest,"


class Grades(Classes):
    kind: str = "ordinal"

    headline: ClassVar[tuple[str, ...]] = ("weighted_kappa", *Classes.headline)
    ranked_by: ClassVar[tuple[str, ...]] = ("weighted_kappa", "auroc")
    learns_order = True

    @classmethod
    def classes_to_state(cls, labels: Sequence[str], stated: Sequence[str]) -> Sequence[str]:
        if order := super().classes_to_state(labels, stated):
            return order
        if all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels):
            return sorted(set(labels), key=float)
        raise SlideopsError(f"The {_NO_ORDER} with --classes.")

    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        problems, notes = super().doubts(labels, stated)
        return problems + ([] if self.ordered else [f"the {_NO_ORDER} under `classes` in study.yaml"]), notes

    def widened(self, labels: Sequence[str]) -> Self:
        """A grade that the model does not know has no place in its order."""
        wider = super().widened(labels)
        return wider.model_copy(update={"ordered": self.ordered and wider.classes == self.classes})

    def _call(self, support: Floats) -> Integers:
        """The median is the grade that is least far off on average. The likeliest may be either end of a wide doubt."""
        return np.asarray((support.cumsum(axis=-1) >= 0.5).argmax(axis=-1))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """To cross-entropy it adds that of each question "is it above this grade?", which a far miss gets all wrong."""
        import torch

        logs = outputs.log_softmax(-1)
        at_most = logs.logcumsumexp(-1)[..., :-1]
        above = logs.flip(-1).logcumsumexp(-1).flip(-1)[..., 1:]
        is_above = labels[..., None] > torch.arange(self.outputs - 1, device=labels.device)
        return super().loss(outputs, labels) / 2 - torch.where(is_above, above, at_most).sum(-1) / 2

    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        kappa = metrics.weighted_kappa(predictions.confusion(weights))
        return {"weighted_kappa": kappa if self.ordered else kappa * np.nan} | super().measure(predictions, weights)

    def wrongness(self, predictions: Predictions) -> Floats:
        """It is by how many grades the model expects to be off."""
        distances = np.abs(np.arange(len(predictions.classes)) - predictions.labels[:, None])
        expected: Floats = (distances * predictions.probabilities).sum(axis=1)
        return np.where(predictions.calls == predictions.labels, 0.0, expected)

    def _errors(self) -> tuple[Callable[[Predictions], Floats], str]:
        return metrics.ranked_probability_scores, "ranked probability score"

    @property
    def wording(self) -> Wording:
        usual = super().wording
        return usual._replace(
            call="Grade",
            gives=f"one of these grades, from lowest to highest: {', '.join(self.classes)}",
            training=f"{usual.training} The grades were taken as ordered: the loss also counted the cross-entropy of "
            "lying above or below each threshold between them, and the median grade was called.",
            metrics=f"{usual.metrics} Agreement is Cohen's kappa with quadratic weights {{kappa}}.",
        )
