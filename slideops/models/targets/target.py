"""A target is the kind of thing that a study predicts. All that depends on the kind is behind this one class."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator

from ...errors import SlideopsError
from ...evaluation.intervals import Interval, bootstrap, interval
from ...evaluation.metrics import Floats, Integers, Labels, Metrics, Predictions, Scores, Verdict, defined
from ...utils.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from ...evaluation.plots import Plot
    from ...evaluation.significance import Paired

# By the name that `target` has in study.yaml. They are named and not imported, since each imports this module.
TARGETS = {
    "class": "classes:Classes",
    "ordinal": "ordinal:Grades",
    "number": "number:Number",
    "survival": "survival:Survival",
}

Cells = tuple[str, ...]  # those of one row of a table that make its label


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

    @property
    def kind(self) -> type[Target]:
        return target_kind(self.target)

    def target_for(self, labels: Sequence[str]) -> Target:
        return self.kind.of(labels, self)


class Wording(NamedTuple):
    """This is how pages and papers speak of a target."""

    call: str  # the heading of a column of predictions
    gives: str  # it completes "It gives each slide …"
    training: str  # sentences on the loss and the calibration, which may cite {keys} of the report's references
    metrics: str  # likewise, on the metrics
    typing: str = ""  # how a reviewer types a label, where there are no classes to choose from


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
    ranked_by: ClassVar[tuple[str, ...]]  # those that put recipes in order; higher is better
    signal: ClassVar[tuple[str, float]]  # the one that tells whether anything is known, and its value if nothing is
    usual_columns: ClassVar[tuple[str, ...]] = ("label",)  # of a table of labels, where no study names its own
    is_of_patients: ClassVar[bool] = False  # whether a label belongs to a patient by its nature
    learns_order: ClassVar[bool] = False  # whether training depends on the order of the classes
    call_type: ClassVar[type] = str  # of a prediction, in a DataFrame

    # Labels

    @classmethod
    def read_labels(cls, columns: Sequence[str], rows: Sequence[Cells], classes: Sequence[str]) -> dict[Cells, str]:
        """Return the label that each row's cells spell, or "" if they give none."""
        if len(columns) > 1:
            raise SlideopsError("Only survival has an event column. Remove it, or make the target survival.")
        return {(cell,): label for cell, label in cls.read_column([cell for (cell,) in rows], classes).items()}

    @classmethod
    @abstractmethod
    def read_column(cls, cells: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
        """A cell that cannot be read is kept, for `fault_in` to name."""

    @classmethod
    def classes_to_state(cls, labels: Sequence[str], stated: Sequence[str]) -> Sequence[str]:
        """Return the `classes` of a new study's study.yaml, or raise if its labels are not of this kind."""
        if stated:
            raise SlideopsError("This target has no classes. Remove --classes.")
        return ()

    @classmethod
    @abstractmethod
    def assumption(cls, columns: Sequence[str], classes: Sequence[str]) -> str:
        """Tell the maker of a new study how its labels are understood."""

    @classmethod
    @abstractmethod
    def of(cls, labels: Sequence[str], stated: TargetSettings) -> Self: ...

    @abstractmethod
    def doubts(self, labels: Sequence[str], stated: TargetSettings) -> tuple[list[str], list[str]]:
        """Return what stops a retrain, and what the user should only know, about the labels as a whole."""

    def check(self) -> None:
        """Raise if the study's settings cannot be met."""

    def fault_in(self, label: str) -> str:
        """Return why this label cannot be read, if it cannot."""
        return ""

    @abstractmethod
    def typed_label(self, text: str) -> str:
        """Return the label that a reviewer has chosen or typed, or raise if it is none."""

    def cells_of(self, label: str) -> Cells:
        """Return it as the lab's table would hold it."""
        return (label,)

    @abstractmethod
    def encode(self, label: str) -> float:
        """It takes a label or a prediction. The empty one stands for a case that got no answer."""

    @abstractmethod
    def decode(self, value: float) -> str: ...

    def decode_call(self, value: float) -> str:
        return self.decode(value)

    @abstractmethod
    def strata(self, labels: Labels) -> list[str]:
        """Return each case's group. Splits and folds spread every group evenly."""

    def counts(self, labels: Labels) -> dict[str, int]:
        """Count the cases of each group that a reader would ask about."""
        return {}

    def still_holds(self, earlier: str, present: str) -> bool:
        """Tell whether a model that learnt the earlier label learnt nothing that is now known to be wrong."""
        return earlier == present

    def contradicts(self, label: str, prediction: str) -> bool:
        return False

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

    def without_threshold(self) -> Self:
        return self

    # Training

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    def case_weights(self, labels: Labels) -> Floats:
        return np.ones(len(labels))

    def taught(self, labels: Labels, trains: NDArray[np.bool_]) -> Labels:
        """Return the labels as `loss` takes them, on a scale that only the cases in `trains` decide."""
        return labels

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """`outputs` is case, member, output. `labels` and the result are case, member."""

    @abstractmethod
    def linear_fit(self, features: Floats, labels: Labels, classifier: Any) -> tuple[Floats, Floats]:
        """Return a baseline's slopes and bias for each output. One that it cannot learn has a bias of NaN."""

    def usual_scores(self, labels: Labels) -> Scores:
        """Return the one answer of a baseline that looks at nothing."""
        return np.zeros(self.outputs)

    @abstractmethod
    def scale_and_loss(self, scores: Scores, labels: Labels) -> tuple[float, float]:
        """Return the factor that suits a trial's scores best, and their loss with it, by which trials are ranked."""

    @abstractmethod
    def calibrated(self, scores: Scores, labels: Labels) -> Self: ...

    @abstractmethod
    def predict(self, scores: Scores) -> tuple[Labels, Floats]:
        """Return each case's call, and its probability of each class."""

    def calibration_errors(self, scores: Scores, calibrated: Predictions) -> dict[str, float]:
        return {}

    # Judging

    @abstractmethod
    def measure(self, predictions: Predictions, weights: Floats | None = None) -> dict[str, Floats]:
        """Return every metric, for each weighting of the cases. An undefined one is NaN."""

    def intervals(self, predictions: Predictions, draws: Mapping[str, Floats] | None = None) -> dict[str, Interval]:
        draws = draws or bootstrap(predictions, measure=self.measure)
        return {name: interval(own) for name, own in draws.items()}

    def details(self, predictions: Predictions) -> dict[str, Any]:
        """Return the other figures that its plots show."""
        return {}

    @abstractmethod
    def caveat(self, predictions: Predictions) -> str: ...

    @abstractmethod
    def wrongness(self, predictions: Predictions) -> Floats:
        """Return how firmly each case was got wrong. It is not above 0 for a case that was not."""

    @abstractmethod
    def plots(self) -> dict[str, Plot]: ...

    @abstractmethod
    def beats_champion(self, paired: Paired, margin: float) -> Verdict: ...

    @abstractmethod
    def beats_chance(self, predictions: Predictions, source: str) -> Verdict: ...

    def telling_patients(self, predictions: Predictions) -> int:
        """Count the patients on whom the power of a test against chance depends."""
        return len(set(predictions.patients)) if len(set(predictions.labels)) > 1 else 0

    # What a prediction shows

    @property
    @abstractmethod
    def wording(self) -> Wording: ...

    def label_parts(self, labels: Labels) -> dict[str, Any]:
        """Return the further columns that a table of cases needs, for other programs to read its labels."""
        return {}

    def evidence(self, outputs: Tensor) -> Tensor:
        """From what each cell would say alone (..., output, cell), return how far it speaks for each output."""
        return outputs

    @abstractmethod
    def evidence_for(self, prediction: str) -> str:
        """Name what the heat map of such a prediction shows."""

    @abstractmethod
    def shown(self, scores: Scores) -> Shown: ...

    @abstractmethod
    def severity(self, label: str) -> float: ...

    def is_most_severe(self, label: str) -> bool:
        return False

    # What follows from those

    def encoded(self, labels: Iterable[str]) -> Labels:
        return np.array(list(map(self.encode, labels)), np.asarray(self.encode("")).dtype)

    def metrics(self, predictions: Predictions) -> Metrics:
        measured = defined(self.measure(predictions))
        counts = {"cases": len(predictions.labels), "patients": len(set(predictions.patients))}
        return {name: measured[name] for name in self.headline} | counts | {"note": self.caveat(predictions)}

    def lead(self, signal: float | None) -> float:
        """Put a value of the `signal` metric on a scale from 0, for knowing nothing, to 1."""
        chance = self.signal[1]
        return 0 if signal is None else (signal - chance) / (1 - chance)

    def predictions(
        self, labels: Sequence[str], calls: Sequence[str], odds: Sequence[Mapping[str, float]], patients: Sequence[str]
    ) -> Predictions:
        """Read answers that are given as text, each with its probabilities by class."""
        probabilities = np.array([[own.get(name, 0) for name in self.classes] for own in odds], float)
        shaped = probabilities.reshape(len(labels), len(self.classes))
        return Predictions(self.classes, self.encoded(labels), self.encoded(calls), shaped, np.array(patients, str))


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
