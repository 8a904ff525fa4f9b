"""These settings decide a slide's features. A recipe holds them under `features`."""

from __future__ import annotations  # the benchmarks' peers import this with an older Python

import math
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, field_validator, model_validator

from ..utils.settings import Settings

Precision = Literal["auto", "fp32", "fp16", "bf16", "int8"]
CellSize = Annotated[float, Field(ge=8, le=2048)]
Channels = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=3, max_length=3)]
_LARGEST_CELL_RATIO = 8
_WIDENING = 4


def _unset(value: object) -> bool:
    """Such a setting is not written out, so that adding one changes no key."""
    return value is None


class EncoderSettings(Settings):
    name: str = "resnet18.tv_in1k"  # `encoders/named.py` says what it may be
    weights: Path | None = None  # a local file, in place of the name's own weights
    options: dict[str, JsonValue] = Field(default_factory=dict)  # passed to timm.create_model
    mean: Channels | None = Field(None, exclude_if=_unset)  # of red, green and blue, in place of the name's own
    std: Channels | None = Field(None, exclude_if=_unset)
    px: int | None = Field(None, ge=16, le=2048, exclude_if=_unset)  # the side to which a cell is resampled

    @field_validator("options")
    @classmethod
    def _as_a_models_page_writes_them(cls, options: dict[str, Any]) -> dict[str, Any]:
        """YAML takes 1e-5 for text, and a page names a layer with its module."""
        texts = {key: own for key, own in options.items() if isinstance(own, str)}
        numbers = {key: float(own) for key, own in texts.items() if re.fullmatch(r"-?\d+\.?\d*[eE][-+]?\d+", own)}
        layers = {key: own.rpartition(".")[2] for key, own in texts.items() if key.endswith("_layer")}
        return options | numbers | layers

    @model_validator(mode="after")
    def _has_both_statistics_or_neither(self) -> Self:
        if bool(self.mean) != bool(self.std) or 0 in (self.std or ()):
            raise ValueError("give both `mean` and `std`, and no `std` of 0")
        return self


NamedEncoder = Annotated[EncoderSettings, BeforeValidator(lambda own: {"name": own} if isinstance(own, str) else own)]


class Moments(Settings):
    """Each of these blocks is summed up by its channels' means, their spreads, and how some of them correlate."""

    blocks: tuple[NonNegativeInt, ...] = Field(min_length=1)  # as timm's `forward_intermediates` counts them
    correlated: int = Field(0, ge=0, le=128)  # the first so many channels of each
    mirrored: bool = False  # take the mean with the cell mirrored in its diagonal, at twice the cost


Pooling = Literal["output", "stages"] | Moments


class Screening(Settings):
    """The view's encoder sees only some cells, which are chosen by their features in the smallest view."""

    share: float = Field(0.02, gt=0, le=1)  # of a slide's cells
    least: int = Field(128, ge=3)  # cells, so that a slide with no more is encoded whole

    def cells_of(self, cells: int) -> int:
        return min(cells, max(self.least, math.ceil(self.share * cells)))

    def widened(self) -> Screening:
        """Beyond a half, screening would save too little to be worth a doubt."""
        share = _WIDENING * self.share
        return Screening(share=share, least=_WIDENING * self.least) if share <= 0.5 else EVERY_CELL


EVERY_CELL = Screening(share=1)


class View(Settings):
    """A view is one way to look at tissue: a cell size, with its encoder and the pooling of that encoder's maps."""

    cell_um: CellSize
    encoder: NamedEncoder = EncoderSettings()
    pooling: Pooling = "output"
    screening: Screening | None = Field(None, exclude_if=_unset)

    @property
    def correlations(self) -> int:
        """So many of its features, which come last, are correlations."""
        own = self.pooling
        return len(own.blocks) * math.comb(own.correlated, 2) if isinstance(own, Moments) else 0


class FeatureKind(Settings):
    """This is what a file says of the features that another program put in it. Many say only how wide they are."""

    width: int
    encoder: str = ""
    scale: str = ""  # of its cells, in that program's own terms

    @classmethod
    def commonest(cls, kinds: Sequence[FeatureKind]) -> FeatureKind:
        width = mode(kind.width for kind in kinds)
        encoder = mode([kind.encoder for kind in kinds if kind.width == width and kind.encoder] or [""])
        alike = [kind for kind in kinds if kind.agrees_with(cls(width=width, encoder=encoder))]
        return cls(width=width, encoder=encoder, scale=mode([kind.scale for kind in alike if kind.scale] or [""]))

    def agrees_with(self, other: FeatureKind) -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(ours == theirs for ours, theirs in pairs if ours and theirs)

    def __str__(self) -> str:
        parts = (f"{self.width} wide", self.encoder and f"from {self.encoder}", self.scale and f"at {self.scale}")
        return " ".join(filter(None, parts))


class FeatureSettings(Settings):
    imported: FeatureKind | None = None  # the lab's own features, to which the other settings then do not apply
    views: tuple[View, ...] = ()  # with none, every cell size has `encoder` and `stages`
    encoder: NamedEncoder = EncoderSettings()
    cell_um: tuple[CellSize, ...] = Field((112.0,), min_length=1)
    overlap: float = Field(0.0, ge=0, le=0.75)
    region: tuple[str, ...] = ()  # the layers, texts or colours of the annotations that bound the grid
    stages: bool = False  # put a CNN's three earlier stages, pooled, before its own output
    stain_normalisation: bool = False
    precision: Precision = "auto"
    stored_as: Literal["float16", "float32"] = "float16"

    def view(self, cell_um: float) -> View:
        """A size that `views` does not list is viewed as the nearest that it does."""
        if not self.views:
            return View(cell_um=cell_um, encoder=self.encoder, pooling="stages" if self.stages else "output")
        nearest = min(self.views, key=lambda view: max(view.cell_um / cell_um, cell_um / view.cell_um))
        return nearest.model_copy(update={"cell_um": cell_um})

    @property
    def screened(self) -> View | None:
        return next((view for view in map(self.view, self.cell_um) if view.screening), None)

    def with_screening(self, screening: Screening) -> Self:
        views = (view.model_copy(update={"screening": view.screening and screening}) for view in self.views)
        return self.model_copy(update={"views": tuple(views)})

    @property
    def encoded_as_the_smallest(self) -> list[float]:
        encodings = {
            um: self.view(um).model_dump(exclude={"cell_um": True, "pooling": {"mirrored"}}) for um in self.cell_um
        }
        return [um for um, encoding in encodings.items() if encoding == encodings[self.cell_um[0]]]

    def of_features(self, cell_um: float) -> dict[str, object]:
        """Return the settings that go into one view's key. The encoder is not among them: its content is."""
        shared = self.model_dump(exclude={"encoder", "views", "imported"})
        return shared | self.view(cell_um).model_dump(include={"pooling", "screening"}) if self.views else shared

    @model_validator(mode="after")
    def _says_one_thing_of_each_size(self) -> Self:
        if len({view.cell_um for view in self.views}) < len(self.views):
            raise ValueError("each view needs a cell size of its own")
        if self.views and (self.stages or self.encoder != EncoderSettings()):
            raise ValueError(
                "each view names its own encoder and pooling, so remove `encoder` and `stages`, or `views`"
            )
        return self

    @model_validator(mode="after")
    def _has_a_light_view_to_screen_by(self) -> Self:
        screened = [um for um in self.cell_um if self.view(um).screening]
        if len(screened) > 1 or (self.views and min(self.views, key=lambda view: view.cell_um).screening):
            raise ValueError("only one cell size can be screened, and it needs a view of smaller cells to choose by")
        return self

    @field_validator("cell_um", mode="before")
    @classmethod
    def _one_size_will_do(cls, value: object) -> object:
        return [value] if isinstance(value, int | float) else value

    @field_validator("cell_um")
    @classmethod
    def _smallest_first(cls, sizes: tuple[float, ...]) -> tuple[float, ...]:
        if max(sizes) > _LARGEST_CELL_RATIO * min(sizes):
            raise ValueError(f"the largest cell may be at most {_LARGEST_CELL_RATIO} times the smallest")
        return tuple(sorted(set(sizes)))
