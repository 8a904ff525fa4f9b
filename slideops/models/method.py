"""The one interface behind every recipe: fit and predict, over slides that offer both features and pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import SlideopsError
from ..evaluation.metrics import Scores
from ..features.encoders.encoder import Weights
from ..features.settings import FeatureSettings
from ..features.store import Embedded
from ..utils.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

P = TypeVar("P", bound=Settings)


@dataclass(frozen=True)
class Case:
    """What one label belongs to: a slide, or all the slides of a patient."""

    name: str
    slides: tuple[Embedded, ...]
    patient: str = ""
    label: int = -1  # an index into the classes
    site: str = ""


@dataclass(frozen=True)
class Context:
    classes: tuple[str, ...]
    features: FeatureSettings
    weights: Weights
    seed: int = 0
    annotation_classes: Mapping[str, str] = field(default_factory=dict)  # layer, text or colour → class
    ordered: bool = True  # the classes go from least to most severe

    def require_order(self, what: str) -> None:
        if not self.ordered:
            raise SlideopsError(
                f"{what} takes the most severe class that it finds, and the study's classes have no order. "
                "List them under `classes` in study.yaml, from least to most severe, or choose another recipe."
            )


@dataclass(frozen=True)
class Heat:
    """Where on one slide the evidence for each class lies."""

    coords: NDArray[np.int64]  # x, y of each square at level 0
    side: int
    values: NDArray[np.float32]  # square, class: not negative, and on any scale
    heads: NDArray[np.float32] | None = None  # square, head: the attention of each head


@dataclass(frozen=True)
class Prediction:
    scores: Scores
    heats: list[Heat]  # one for each slide of the case


class Method(ABC, Generic[P]):
    """An ensemble with one member for each fold, so that cross-validation yields the final model too."""

    needs_pixels = False  # whether a cluster must send the slides themselves to the node that fits

    def __init__(self, params: P, context: Context) -> None:
        self.params, self.context = params, context

    @property
    def rounds(self) -> int:
        """How many times `fit` yields."""
        return 1

    @property
    def cell_sizes(self) -> tuple[float, ...]:
        """The stored features that predicting needs."""
        return self.context.features.cell_um[:1]

    def downscaling(self, case: Case) -> float:
        """The area of the case's pixels before they are scaled for the network, over their area after."""
        return 1.0

    def variants(self) -> dict[str, Scores]:
        """After `fit`: the out-of-fold scores of each rule that it chose among."""
        return {}

    def shares(self) -> NDArray[np.float64] | None:
        """After `fit`, if it classifies patches: the share of each case's that were called diseased, out of fold."""
        return None

    @abstractmethod
    def fit(self, cases: Sequence[Case], folds: NDArray[np.int64]) -> Iterator[Scores]:
        """Train member k on the cases outside fold k, and yield every case's out-of-fold scores after each round.

        The search may stop after any round, and `state` must then hold a usable model.
        """

    @abstractmethod
    def predict(self, case: Case) -> Prediction:
        """The members' mean."""

    @abstractmethod
    def state(self) -> "dict[str, Tensor]":
        """All that was learnt, to be stored as safetensors."""

    @abstractmethod
    def restore(self, state: "dict[str, Tensor]") -> None: ...
