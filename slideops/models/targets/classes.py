"""This target is one of several classes, which may or may not be in order of severity."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import softmax

from ...errors import SlideopsError
from ...evaluation import intervals, metrics
from ...evaluation.calibration import Calibration, balanced_fit, offsets_for
from ...evaluation.metrics import Floats, Integers, Labels, Predictions, Scores, Verdict
from ...utils.names import counted, respelled
from .class_names import arrange_classes, classes_of, doubts_about_order, order_to_state, why_not_classes
from .target import Shown, Target, TargetSettings, Wording

if TYPE_CHECKING:
    from torch import Tensor

    from ...evaluation.plots import Plot
    from ...evaluation.significance import Paired


class Classes(Target):
    kind: str = "class"
    positive_class: str = ""
    target_sensitivity: float | None = None
    review_below: float = 0.75
    calibration: Calibration = Calibration()
    # If the classes were put in another order after training, this is the model's output for each.
    sources: tuple[int, ...] = Field((), exclude_if=lambda own: not own)

    headline: ClassVar[tuple[str, ...]] = metrics.HEADLINE
    ranked_by: ClassVar[tuple[str, ...]] = ("balanced_accuracy", "auroc")
    signal = ("auroc", 0.5)

    @classmethod
    def read_column(cls, cells: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
        return classes_of(cells, classes)

    @classmethod
    def classes_to_state(cls, labels: Sequence[str], stated: Sequence[str]) -> Sequence[str]:
        return order_to_state(labels, stated)

    @classmethod
    def assumption(cls, columns: Sequence[str], classes: Sequence[str]) -> str:
        if classes:
            return f"classes, from least to most severe: {', '.join(classes)}"
        return "the classes have no order of severity; if they should, list them under `classes`, mildest first"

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

    def typed_label(self, text: str) -> str:
        if text not in self.classes:
            raise SlideopsError(f"Choose one of the study's classes: {', '.join(self.classes)}.")
        return text

    def encode(self, label: str) -> int:
        return self.classes.index(label) if label in self.classes else len(self.classes)

    def decode(self, value: float) -> str:
        return (*self.classes, "")[int(value)]

    def strata(self, labels: Labels) -> list[str]:
        return list(map(self.decode, labels))

    def counts(self, labels: Labels) -> dict[str, int]:
        return {name: int(np.sum(labels == index)) for index, name in enumerate(self.classes)}

    def contradicts(self, label: str, prediction: str) -> bool:
        return label != prediction

    def widened(self, labels: Sequence[str]) -> Self:
        return self.model_copy(update={"classes": tuple(dict.fromkeys([*self.classes, *sorted(labels)]))})

    def renamed(self, names: Mapping[str, str]) -> Self:
        classes = tuple(names.get(name, name) for name in self.classes)
        return self.model_copy(
            update={"classes": classes, "positive_class": names.get(self.positive_class, self.positive_class)}
        )

    @property
    def stated(self) -> dict[str, Any]:
        positive = self.positive_class if self.target_sensitivity else ""
        chosen = {"review_below": self.review_below, "target_sensitivity": self.target_sensitivity}
        return {"classes": self.classes, "ordered": self.ordered, "positive_class": positive} | chosen

    def restated(self, like: Self, out_of_fold: Predictions, folds: Integers) -> tuple[Self, Predictions]:
        order = [self.classes.index(name) for name in like.classes]
        labels = np.argsort(order)[out_of_fold.labels]
        probabilities = out_of_fold.probabilities[:, order]
        intercepts = np.broadcast_to(self.calibration.intercepts, len(order))[order]
        scaled = np.log(probabilities.clip(1e-12)) - intercepts + self.calibration.balance

        def offsets(rows: NDArray[np.bool_]) -> Floats:
            return offsets_for(scaled[rows], labels[rows], like.encode(like.positive_class), like.target_sensitivity)

        calls = np.empty_like(labels)
        for own in (folds == fold for fold in np.unique(folds)):
            calls[own] = self._call(softmax(scaled[own] + offsets(~own), axis=1))
        changes = {"intercepts": tuple(intercepts.tolist()), "offsets": tuple(offsets(folds >= 0).tolist())}
        sources = tuple(self._sources[index] for index in order)
        trained = {
            "calibration": self.calibration.model_copy(update=changes),
            "sources": () if list(sources) == sorted(sources) else sources,
        }
        return like.model_copy(update=trained), Predictions(
            like.classes, labels, calls, probabilities, out_of_fold.patients
        )

    def without_threshold(self) -> Self:
        return self.model_copy(update={"target_sensitivity": None})

    @property
    def _sources(self) -> list[int]:
        return list(self.sources or range(self.outputs))

    def _call(self, support: Floats) -> Integers:
        return np.asarray(support.argmax(axis=-1))

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def case_weights(self, labels: Labels) -> Floats:
        """The classes weigh the same."""
        return np.asarray(1 / np.bincount(labels)[labels])

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs.mT, labels, reduction="none")

    def linear_fit(self, features: Floats, labels: Labels, classifier: Any) -> tuple[Floats, Floats]:
        slopes = np.zeros((self.outputs, features.shape[1]))
        biases = np.full(self.outputs, np.nan)
        seen = np.unique(labels)
        biases[seen] = 0
        if len(seen) > 1:
            fitted = classifier(len(seen)).fit(features, labels)
            rows = seen[-len(fitted.coef_) :]  # two classes have one row, which is the second's against the first
            slopes[rows] = fitted.coef_
            biases[rows] = fitted.intercept_
        return slopes, biases

    def usual_scores(self, labels: Labels) -> Scores:
        return np.asarray(np.eye(self.outputs)[np.bincount(labels).argmax()])

    def scale_and_loss(self, scores: Scores, labels: Labels) -> tuple[float, float]:
        return balanced_fit(scores, labels)

    def calibrated(self, scores: Scores, labels: Labels) -> Self:
        # A loss that knows the order pulls a doubtful case towards the middle, which the call must undo.
        positive = self.encode(self.positive_class)
        fitted = Calibration.fit(scores, labels, positive, self.target_sensitivity, balanced=not self.learns_order)
        return self.model_copy(update={"calibration": fitted})

    def predict(self, scores: Scores) -> tuple[Labels, Floats]:
        scores = scores[:, self._sources]
        return self._call(self.calibration.support(scores)), self.calibration.probabilities(scores)

    def calibration_errors(self, scores: Scores, calibrated: Predictions) -> dict[str, float]:
        """Return the worst class's error before calibration and after it, and each class's after."""
        before = metrics.calibration_errors(calibrated.labels, softmax(scores, axis=1))
        after = metrics.calibration_errors(calibrated.labels, calibrated.probabilities)
        by_class = {f"calibration_error/{name}": float(own) for name, own in zip(self.classes, after, strict=True)}
        return {"calibration_error_before": float(before.max()), "calibration_error": float(after.max())} | by_class

    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        return metrics.measure(predictions, weights)

    def intervals(
        self, predictions: Predictions, draws: Mapping[str, Floats] | None = None
    ) -> dict[str, intervals.Interval]:
        return intervals.intervals(predictions, draws, self.measure)

    def details(self, predictions: Predictions) -> dict[str, Any]:
        errors = metrics.calibration_errors(predictions.labels, predictions.probabilities)
        return {
            "confusion": predictions.confusion()[:, :-1].astype(int).tolist(),
            "average_precision": metrics.average_precisions(predictions),
            "calibration_error": dict(zip(predictions.classes, errors.tolist(), strict=True)),
        }

    def caveat(self, predictions: Predictions) -> str:
        unanswered = int(predictions.confusion()[:, -1].sum())
        wrong = (
            f"{counted(unanswered, 'case')} got no answer among these classes, which counts as wrong."
            if unanswered
            else ""
        )
        return f"{metrics.why_undefined(predictions)} {wrong}".strip()

    def wrongness(self, predictions: Predictions) -> Floats:
        """It is how far the probability of the label falls short of 1."""
        of_label = np.take_along_axis(predictions.probabilities, predictions.labels[:, None], axis=1)[:, 0]
        return np.where(predictions.calls == predictions.labels, 0, 1 - of_label)

    def plots(self) -> dict[str, Plot]:
        from ...evaluation import plots

        curves = {"roc": plots.roc, "precision_recall": plots.precision_recall, "calibration": plots.calibration}
        return curves | {"confusion_matrix": plots.confusion}

    def _errors(self) -> tuple[Callable[[Predictions], Floats], str]:
        """Return the gate's measure, and its name."""
        return metrics.brier_scores, "Brier score"

    def beats_champion(self, paired: Paired, margin: float) -> Verdict:
        from ...evaluation.significance import beats_champion, lost_sensitivity

        verdict = beats_champion(paired, *self._errors())
        if verdict.promote and not paired.outdated and (loss := lost_sensitivity(paired, margin)):
            return Verdict(False, f"{loss}, which is more than sensitivity_margin allows", verdict.evidence)
        return verdict

    def beats_chance(self, predictions: Predictions, source: str) -> Verdict:
        from ...evaluation.significance import beats_chance

        return beats_chance(predictions, source)

    @property
    def wording(self) -> Wording:
        order = "from least to most severe" if self.ordered else "which have no order of severity"
        called = f"The threshold was set for a sensitivity of {self.target_sensitivity} for {self.positive_class}."
        return Wording(
            call="Call",
            gives=f"one of these classes, {order}: {', '.join(self.classes)}",
            training="The loss was cross-entropy, with the classes weighted equally. Probabilities were calibrated on "
            "the out-of-fold scores, by a temperature {temperature} and an intercept for each class. "
            + (called if self.target_sensitivity else "The call gives the classes equal prior weight."),
            metrics="We report accuracy, balanced accuracy, and the area under the ROC curve (AUROC) of each class "
            "against the rest, with its mean. Intervals of proportions are exact, for the effective number of "
            "independent cases {korn}.",
        )

    def evidence_for(self, prediction: str) -> str:
        return "disease" if self.ordered else prediction

    def evidence(self, outputs: Tensor) -> Tensor:
        """A class is set against the mildest or, where there is none, against them all."""
        return outputs - (outputs[..., self._sources[:1], :] if self.ordered else outputs.mean(-2, keepdim=True))

    def shown(self, scores: Scores) -> Shown:
        scores = scores[self._sources]
        support = self.calibration.support(scores)
        probabilities = self.calibration.probabilities(scores)
        called = int(self._call(support))
        call = self.classes[called]
        runner_up = next(self.classes[index] for index in (-support).argsort(kind="stable") if index != called)
        likeliest = self.classes[probabilities.argmax()]
        why = "the target sensitivity" if any(self.calibration.offsets) else "weighing the classes equally"
        why = why if called == support.argmax() else "taking the middle of the likely grades"
        note = f"{likeliest} is the likelier class in this cohort; the call comes of {why}" if likeliest != call else ""
        doubt = f"uncertain between {call} and {runner_up}" if support[called] < self.review_below else ""
        if doubt and probabilities[called] >= self.review_below:  # so high a probability would seem to leave none
            doubt += ", once the classes are taken to be equally common"
        return Shown(
            prediction=call,
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            confidence=float(support[called]),
            doubt=doubt,
            note=note,
            # On a scale of severity, even a healthy slide shows what speaks for its likeliest disease.
            heat_output=self._sources[1 + support[1:].argmax() if self.ordered else support.argmax()],
            outputs=self._sources,
            heat_strength=float(1 - support[0] if self.ordered else support.max()),
        )

    def severity(self, label: str) -> float:
        return self.classes.index(label) if label in self.classes else -1

    def is_most_severe(self, label: str) -> bool:
        return self.ordered and label == self.classes[-1]
