"""These are what a recipe can set and search, for each method that reads pixels or is a baseline."""

from typing import Literal, get_args

from pydantic import Field, PositiveInt

from ..features.settings import CellSize
from ..utils.settings import Settings

Aggregation = Literal["mean", "vote", "share", "cluster"]


class TuningParams(Settings):
    """Every method that trains a ResNet has these."""

    train: Literal["last_stage", "all"] = "last_stage"
    px: int = Field(224, ge=32, le=2048)  # the side of what the network sees
    epochs: int = Field(20, ge=1)
    batch: int = Field(16, ge=1)  # labelled examples a step
    learning_rate: float = Field(1e-3, gt=0)
    encoder_learning_rate: float = Field(3e-5, gt=0)
    decay: float = Field(0.95, gt=0, le=1)  # of both rates, each epoch
    chunk: int = Field(32, ge=1)  # memory holds the pixels of this many 224 px squares at once, or one larger image


class GridParams(TuningParams):
    side_um: CellSize = 246.0
    overlap: float = Field(0.0, ge=0, le=0.75)
    heads: int = Field(64, ge=1, le=256)
    kernel: Literal[1, 3, 5, 7] = 3
    hidden: int = Field(128, ge=1)
    dropout: float = Field(0.5, ge=0, lt=1)
    scaling: float = Field(0.2, ge=0, le=0.5)  # training enlarges or shrinks the tissue by up to this share
    pieces: bool = False  # score separate pieces of tissue one by one, and take the most severe
    batch: int = Field(2, ge=1)


class PatchParams(TuningParams):
    side_um: CellSize = 112.0
    patches: int = Field(32, ge=1)  # from each case, each epoch
    aggregations: tuple[Aggregation, ...] = Field(get_args(Aggregation), min_length=1)  # the best of them is used


class WindowParams(TuningParams):
    side_um: CellSize = 112.0
    overlap: float = Field(0.5, ge=0, le=0.75)
    crops: int = Field(32, ge=1)  # of each class from each slide, each epoch
    windows: tuple[PositiveInt, ...] = Field((1, 2, 4), min_length=1)  # how many must pass; the best is used


class LinearParams(Settings):
    classifier: Literal["lda", "logistic", "svm"] = "logistic"
    c: float = Field(1.0, gt=0)  # the inverse of the penalty; LDA finds its own shrinkage


class TextureParams(LinearParams):
    levels: int = Field(32, ge=2, le=256)  # of grey
    mpp: float = Field(0.5, ge=0.1, le=8)  # the scale at which pixels are neighbours
    cells: int = Field(1000, ge=1)  # the most that are read of a slide
