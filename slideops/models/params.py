"""What a recipe can set and search, for each method."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ..features.settings import CellSize
from ..settings import Settings


class AttentionParams(Settings):
    cell_um: CellSize = 112.0
    heads: int = Field(4, ge=0, le=256)  # none is plain mean pooling
    kernel: Literal[1, 3, 5, 7] = 1
    l2: float = Field(0.03, ge=0)
    smoothing: float = Field(0.5, ge=0, le=1)  # the share of a cell's features that is its neighbourhood's mean
    whitening: float = Field(0.5, ge=0, le=1)  # how far the strongest directions, often stain, are evened out
    hidden: int = Field(0, ge=0)  # the width of a fully connected classifier; none is a linear one
    dropout: float = Field(0.0, ge=0, lt=1)  # of a fully connected classifier's input
    learning_rate: float = Field(1e-3, gt=0)
    steps: int = Field(150, ge=1)  # at least this many, and at least this many epochs
    epochs: int = Field(6, ge=1)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.hidden and (self.smoothing or self.whitening):
            raise ValueError("smoothing and whitening need a linear classifier: set them to 0, or hidden to 0")
        if not self.heads and self.kernel != 1:
            raise ValueError("plain pooling (heads: 0) has no kernel: search it in a grid of its own")
        return self
