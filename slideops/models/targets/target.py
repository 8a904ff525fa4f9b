"""A target is the kind of thing that a study predicts. All that depends on the kind is behind this one class."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator

from ...evaluation.intervals import Interval, bootstrap, interval
from ...evaluation.metrics import Floats, Integers, Labels, Metrics, Predictions, Scores, Verdict, defined
from ...utils.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor

    from ...evaluation.significance import Paired

# By the name that `target` has in study.yaml. They are named and not imported, since each imports this module.
TARGETS = {"class": "classes:Classes"}


class TargetSettings(Settings):
    """These are the settings in study.yaml that a target may read."""

    target: str = "class"  # the kind of label
    classes: tuple[str, ...] = ()  # from least to most severe
    positive_class: str | None = None
    target_sensitivity: float | None = Field(None, gt=0, lt=1)
    review_below: float = Field(0.75, ge=0, le=1)

    @field_validator("target")
    @classmethod
    def _is_a_kind(cls, name: str) -> str:
        if name not in TARGETS:
            raise ValueError(f"choose from {', '.join(TARGETS)}")
        return name

    def target_for(self, labels: Sequence[str]) -> "Target":
        return target_kind(self.target).of(labels, self)


@dataclass(frozen=True)
class Shown:
    """This is what a user is shown of one case's scores."""

    prediction: str
    probabilities: dict[str, float]
    confidence: float = 1
    doubt: str = ""  # a reason to review it
    note: str = ""
    heat_output: int = 0  # the output whose evidence the heat map shows
    heat_strength: float = 1
    outputs: Sequence[int] = ()  # the output for each class


class Target(Settings, ABC):
    kind: str
    classes: tuple[str, ...] = ()  # the tables have a column of probabilities for each, if there are any
    ordered: bool = True  # whether one prediction can be more severe than another

    headline: ClassVar[tuple[str, ...]]  # the metrics that stand for a model

    # Labels

    @classmethod
    @abstractmethod
    def of(cls, labels: Sequence[str], stated: TargetSettings) -> Self: ...

    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        """Return what stops a retrain, and what the user should only know, about the labels as a whole."""
        return [], []

    def check(self) -> None:
        """Raise if the study's settings cannot be met."""

    def fault_in(self, label: str) -> str:
        """Return why this label cannot be read, if it cannot."""
        return ""

    @abstractmethod
    def encode(self, label: str) -> float:
        """The empty label stands for a case that got no answer."""

    @abstractmethod
    def decode(self, value: float) -> str: ...

    @abstractmethod
    def strata(self, labels: Labels) -> list[str]:
        """Return each case's group. Splits and folds spread every group evenly."""

    def widened(self, labels: Sequence[str]) -> Self:
        """Return a target that can encode these labels too, though it never predicts a new one."""
        return self

    def renamed(self, names: Mapping[str, str]) -> Self:
        return self

    # What a study can change without training

    @property
    def stated(self) -> dict[str, Any]:
        """These are the settings that act only on a trained model's outputs."""
        return {}

    def restated(self, like: Self, out_of_fold: Predictions, folds: Integers) -> tuple[Self, Predictions]:
        """Return this trained target with the `stated` settings of another, and its predictions under them."""
        return self, out_of_fold

    # Training

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    def case_weights(self, labels: Labels) -> Floats:
        return np.ones(len(labels))

    @abstractmethod
    def loss(self, outputs: "Tensor", labels: "Tensor") -> "Tensor":
        """`outputs` is case, member, output. Return the loss of each case and member."""

    @abstractmethod
    def scale_and_loss(self, scores: Scores, labels: Labels) -> tuple[float, float]:
        """Return the factor that suits a trial's scores best, and their loss with it, by which trials are ranked."""

    def calibrated(self, scores: Scores, labels: Labels) -> Self:
        return self

    @abstractmethod
    def predict(self, scores: Scores) -> tuple[Labels, Floats]:
        """Return each case's call, and its probability of each class."""

    def calibration_errors(self, scores: Scores, calibrated: Predictions) -> dict[str, float]:
        return {}

    # Judging

    @abstractmethod
    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        """Return every metric, for each weighting of the cases. An undefined one is NaN."""

    def intervals(self, predictions: Predictions) -> dict[str, Interval]:
        return {name: interval(draws) for name, draws in bootstrap(predictions, measure=self.measure).items()}

    def caveat(self, predictions: Predictions) -> str:
        return ""

    def figures(self, predictions: Predictions) -> "dict[str, Figure]":
        return {}

    @abstractmethod
    def beats_champion(self, paired: "Paired", margin: float) -> Verdict: ...

    @abstractmethod
    def beats_chance(self, predictions: Predictions, source: str) -> Verdict: ...

    # What a prediction shows

    def evidence(self, outputs: "Tensor") -> "Tensor":
        """From what each cell would say alone (..., output, cell), return how far it speaks for each output."""
        return outputs

    @abstractmethod
    def shown(self, scores: Scores) -> Shown: ...

    def severity(self, label: str) -> float:
        return self.encode(label) if label else -np.inf

    def is_most_severe(self, label: str) -> bool:
        return False

    # What follows from those

    def metrics(self, predictions: Predictions) -> Metrics:
        measured = defined(self.measure(predictions))
        counts = {"cases": len(predictions.labels), "patients": len(set(predictions.patients))}
        return {name: measured[name] for name in self.headline} | counts | {"note": self.caveat(predictions)}

    def predictions(
        self, labels: Sequence[str], calls: Sequence[str], odds: Sequence[Mapping[str, float]], patients: Sequence[str]
    ) -> Predictions:
        """Read answers that are given as text, each with its probabilities by class."""
        probabilities = np.array([[own.get(name, 0) for name in self.classes] for own in odds], float)
        dtype = np.asarray(self.encode("")).dtype
        true, called = (np.array([self.encode(text) for text in own], dtype) for own in (labels, calls))
        shaped = probabilities.reshape(len(labels), len(self.classes))
        return Predictions(self.classes, true, called, shaped, np.array(patients, str))


def target_kind(name: str) -> type[Target]:
    kind: type[Target] = pkgutil.resolve_name(f"{__package__}.{TARGETS[name]}")
    return kind


def stored_target(stored: Mapping[str, Any]) -> Target:
    """Return the target of a stored plan or model. Those of format 1 have only classes, among their other keys."""
    flat = {key: stored[key] for key in target_kind("class").model_fields if key in stored}
    own = stored.get("target", {"kind": "class", **flat})
    return target_kind(own["kind"]).model_validate(own)


AnyTarget = Annotated[
    SerializeAsAny[Target],
    BeforeValidator(lambda own: stored_target({"target": own}) if isinstance(own, dict) else own),
]
