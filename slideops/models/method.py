"""Every recipe has a method behind it, which fits and predicts over slides that offer both features and pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import SlideopsError
from ..evaluation.metrics import Floats, Integers, Labels, Scores
from ..features.encoders.encoder import Encoder
from ..features.settings import FeatureSettings
from ..features.store import Embedded
from ..utils.settings import Settings
from .targets.target import Target

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Case:
    """A case is what one label belongs to: a slide, or all the slides of a patient."""

    name: str
    slides: tuple[Embedded, ...]
    patient: str = ""
    label: Any = None  # as the target encodes it
    site: str = ""


@dataclass(frozen=True)
class Context:
    target: Target
    features: FeatureSettings
    pretrained: Encoder | None = None  # for a method that fine-tunes it
    seed: int = 0
    annotation_classes: Mapping[str, str] = field(default_factory=dict)  # layer, text or colour → class

    def require_order(self, what: str) -> None:
        if not self.target.ordered:
            raise SlideopsError(
                f"{what} takes the most severe class that it finds, and the study's classes have no order. "
                "List them under `classes` in study.yaml, from least to most severe, or choose another recipe."
            )


@dataclass(frozen=True)
class Heat:
    """It shows where on one slide the evidence for each output lies."""

    coords: NDArray[np.int64]  # x, y of each square at level 0
    side: int
    values: NDArray[np.float32]  # square, output: not negative, and on any scale
    heads: NDArray[np.float32] | None = None  # square, head: the attention of each head


@dataclass(frozen=True)
class Prediction:
    scores: Scores
    heats: list[Heat]  # one for each slide of the case


class Method[P: Settings](ABC):
    """It trains one member for each fold, so that cross-validation yields a model too."""

    rounds = 1  # how many times `fit` yields

    def __init__(self, params: P, context: Context) -> None:
        self.params = params
        self.context = context

    @abstractmethod
    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        """Train member k on the cases outside fold k, and yield every case's out-of-fold scores after each round.

        The search may stop after any round, and `state` must then hold a usable model.
        """

    @abstractmethod
    def predict(self, case: Case) -> Prediction:
        """Return the members' mean."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Return all that was learnt, to be stored as safetensors."""

    @abstractmethod
    def restore(self, state: dict[str, Tensor]) -> None: ...

    def diagnostics(self, cases: Sequence[Case]) -> dict[str, Floats]:
        """After `fit`, return whatever else it can say of each case, for the charts of a comparison."""
        return {}


def labels_of(cases: Sequence[Case]) -> Labels:
    return np.array([case.label for case in cases])


def member_weights(target: Target, labels: Labels, folds: Integers, members: int) -> Floats:
    """Return case, member: zero on a member's own fold, and otherwise the target's weights. Each column averages 1."""
    weights = np.zeros((len(labels), members))
    for member in range(members):
        if (trains := folds != member).any():
            own = target.case_weights(labels[trains])
            weights[trains, member] = own * len(labels) / own.sum()
    return weights
