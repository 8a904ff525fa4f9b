"""Each head is listed here with its settings, which can be read without loading PyTorch."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from ...features.settings import CellSize
from ...utils.settings import Settings


class HeadParams(Settings):
    """The trainer reads these, whatever the head."""

    head: str = "grid"
    cell_um: CellSize = 112.0
    kernel: Literal[1, 3, 5, 7] = 1  # the side of the neighbourhood that the head is told of
    l2: float = Field(0.03, ge=0)
    smoothing: float = Field(0.5, ge=0, le=1)  # the share of a cell's features that is its neighbourhood's mean
    whitening: float = Field(0.5, ge=0, le=1)  # how far the strongest directions, often stain, are evened out
    learning_rate: float = Field(1e-3, gt=0)
    steps: int = Field(150, ge=1)  # at least this many, and at least this many epochs
    epochs: int = Field(6, ge=1)
    final_fit: bool = False  # one more member learns from all the folds, and it is the one that predicts

    needs_classes: ClassVar[bool] = False

    @property
    def sees_only_means(self) -> bool:
        return False


class GridAttentionParams(HeadParams):
    heads: int = Field(4, ge=0, le=256)  # none is plain mean pooling
    hidden: int = Field(0, ge=0)  # the width of a fully connected classifier; none is a linear one
    dropout: float = Field(0.0, ge=0, lt=1)  # of a fully connected classifier's input

    @property
    def sees_only_means(self) -> bool:
        return not self.heads

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.hidden and (self.smoothing or self.whitening):
            raise ValueError("smoothing and whitening need a linear classifier: set them to 0, or hidden to 0")
        if not self.heads and self.kernel != 1:
            raise ValueError("plain pooling (heads: 0) has no kernel: search it in a grid of its own")
        return self


class _Published(HeadParams):
    """These heads see the cells as their authors' do: each by itself, and not whitened."""

    smoothing: float = Field(0, ge=0, le=1)
    whitening: float = Field(0, ge=0, le=1)
    kernel: Literal[1] = 1
    l2: float = Field(0.003, ge=0)
    hidden: int = Field(128, ge=1)  # the width to which a cell's features are brought
    dropout: float = Field(0.25, ge=0, lt=1)


class GatedParams(_Published):
    gates: int = Field(64, ge=1)  # the width of the attention's hidden layer


class ClamParams(GatedParams):
    sampled: int = Field(8, ge=1)  # of the most attended cells, and of the least
    bag_weight: float = Field(0.7, gt=0, le=1)  # the bag's share of the loss
    subtyping: bool = False  # the classes exclude each other, and none is the absence of disease

    needs_classes: ClassVar[bool] = True


class TransMilParams(_Published):
    heads: int = Field(8, ge=1)
    landmarks: int = Field(64, ge=1)
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self


# By the name that `head` has in a recipe: its settings, and where its class is in this folder.
HEADS: dict[str, tuple[type[HeadParams], str]] = {
    "grid": (GridAttentionParams, "grid_attention:GridAttention"),
    "abmil": (GatedParams, "gated:GatedAttention"),
    "clam": (ClamParams, "gated:Clam"),
    "transmil": (TransMilParams, "transmil:TransMil"),
}


def head_params(values: Mapping[str, object]) -> HeadParams:
    if (name := str(values.get("head", "grid"))) not in HEADS:
        raise ValueError(f"unknown head '{name}'; choose from {', '.join(HEADS)}")
    return HEADS[name][0].model_validate(values)
