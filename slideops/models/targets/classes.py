"""This target is one of several classes, which may or may not be in order of severity."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from scipy.special import softmax

from ...errors import SlideopsError
from ...evaluation import intervals, metrics
from ...evaluation.calibration import Calibration, balanced_fit
from ...evaluation.metrics import Floats, Labels, Predictions, Scores, Verdict
from ...utils.names import respelled
from .class_names import arrange_classes, doubts_about_order, why_not_classes
from .target import Shown, Target, TargetSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor


class Classes(Target):
    kind: str = "class"
    positive_class: str = ""
    target_sensitivity: float | None = None
    review_below: float = 0.75
    calibration: Calibration = Calibration()

    headline: ClassVar[tuple[str, ...]] = metrics.HEADLINE

    @classmethod
    def of(cls, labels: Sequence[str], stated: TargetSettings) -> Self:
        classes, ordered = arrange_classes(labels, stated.classes)
        [positive] = respelled([stated.positive_class or (classes[-1] if ordered and classes else "")], classes)
        chosen = {"target_sensitivity": stated.target_sensitivity, "review_below": stated.review_below}
        return cls.model_validate(chosen | {"classes": classes, "ordered": ordered, "positive_class": positive})

    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        problem = why_not_classes(labels, stated.classes)
        return [problem] if problem else [], doubts_about_order(labels, stated.classes)

    def check(self) -> None:
        if self.target_sensitivity and len(self.classes) != 2:
            raise SlideopsError(
                f"target_sensitivity needs two classes, and the study has {len(self.classes)}. Remove it."
            )
        if self.target_sensitivity and self.positive_class not in self.classes:
            raise SlideopsError(
                f"target_sensitivity needs a positive_class in study.yaml: {' or '.join(self.classes)}."
            )

    def encode(self, label: str) -> int:
        return self.classes.index(label) if label in self.classes else len(self.classes)

    def decode(self, value: float) -> str:
        return self.classes[int(value)]

    def strata(self, labels: Labels) -> list[str]:
        return list(map(self.decode, labels))

    def widened(self, labels: Sequence[str]) -> Self:
        return self.model_copy(update={"classes": tuple(dict.fromkeys([*self.classes, *sorted(labels)]))})

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def case_weights(self, labels: Labels) -> Floats:
        """The classes weigh the same."""
        return np.asarray(1 / np.bincount(labels)[labels])

    def loss(self, outputs: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs.mT, labels[:, None].expand(outputs.shape[:2]), reduction="none")

    def scale_and_loss(self, scores: Scores, labels: Labels) -> tuple[float, float]:
        return balanced_fit(scores, labels)

    def calibrated(self, scores: Scores, labels: Labels) -> Self:
        fitted = Calibration.fit(scores, labels, self.encode(self.positive_class), self.target_sensitivity)
        return self.model_copy(update={"calibration": fitted})

    def predict(self, scores: Scores) -> tuple[Labels, Floats]:
        return self.calibration.support(scores).argmax(axis=1), self.calibration.probabilities(scores)

    def calibration_errors(self, scores: Scores, calibrated: Predictions) -> dict[str, float]:
        """Return the worst class's error before calibration and after it, and each class's after."""
        before = metrics.calibration_errors(calibrated.labels, softmax(scores, axis=1))
        after = metrics.calibration_errors(calibrated.labels, calibrated.probabilities)
        by_class = {f"calibration_error/{name}": float(own) for name, own in zip(self.classes, after, strict=True)}
        return {"calibration_error_before": float(before.max()), "calibration_error": float(after.max())} | by_class

    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        return metrics.measure(predictions, weights)

    def intervals(self, predictions: Predictions) -> dict[str, intervals.Interval]:
        return intervals.intervals(predictions)

    def caveat(self, predictions: Predictions) -> str:
        unanswered = int(predictions.confusion()[:, -1].sum())
        wrong = f"{unanswered} case(s) got no answer among these classes, and count as wrong." if unanswered else ""
        return f"{metrics.why_undefined(predictions)} {wrong}".strip()

    def figures(self, predictions: Predictions) -> "dict[str, Figure]":
        from ...evaluation.plots import confusion_figure, roc_figure

        return {"confusion_matrix": confusion_figure(predictions), "roc": roc_figure(predictions)}

    def beats_champion(self, challenger: Predictions, champion: Predictions, margin: float) -> Verdict:
        from ...evaluation.significance import beats_champion

        return beats_champion(challenger, champion, margin)

    def beats_chance(self, predictions: Predictions, source: str) -> Verdict:
        from ...evaluation.significance import beats_chance

        return beats_chance(predictions, source)

    def evidence(self, outputs: "Tensor") -> "Tensor":
        """A class is set against the mildest or, where there is none, against them all."""
        return outputs - (outputs[..., :1, :] if self.ordered else outputs.mean(-2, keepdim=True))

    def shown(self, scores: Scores) -> Shown:
        support = self.calibration.support(scores)
        probabilities = self.calibration.probabilities(scores)
        call, runner_up = (self.classes[index] for index in (-support).argsort(kind="stable")[:2])
        likeliest = self.classes[probabilities.argmax()]
        why = "the target sensitivity" if any(self.calibration.offsets) else "weighing the classes equally"
        return Shown(
            prediction=call,
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            confidence=float(support.max()),
            doubt=f"uncertain between {call} and {runner_up}" if support.max() < self.review_below else "",
            note=""
            if likeliest == call
            else f"{likeliest} is the likelier class in this cohort; the call comes of {why}",
            # On a scale of severity, even a healthy slide shows what speaks for its likeliest disease.
            heat_output=int(1 + support[1:].argmax() if self.ordered else support.argmax()),
            heat_strength=float(1 - support[0] if self.ordered else support.max()),
        )

    def severity(self, label: str) -> float:
        return self.classes.index(label) if label in self.classes else -1

    def is_most_severe(self, label: str) -> bool:
        return self.ordered and label == self.classes[-1]
