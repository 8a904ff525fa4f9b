"""These settings decide a slide's features. A recipe holds them under `features`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from ..utils.settings import Settings

Precision = Literal["auto", "fp32", "fp16", "bf16", "int8"]
Pooling = Literal["output", "stages"]
CellSize = Annotated[float, Field(ge=8, le=2048)]
_LARGEST_CELL_RATIO = 8


class EncoderSettings(Settings):
    name: str = "resnet18.tv_in1k"  # a timm name, `hf-hub:owner/model`, or a folder that timm saved
    weights: Path | None = None  # a local file, in place of the name's own weights
    options: dict[str, JsonValue] = Field(default_factory=dict)  # passed to timm.create_model


NamedEncoder = Annotated[EncoderSettings, BeforeValidator(lambda own: {"name": own} if isinstance(own, str) else own)]


class View(Settings):
    """A view is one way to look at tissue: a cell size, with its encoder and the pooling of that encoder's maps."""

    cell_um: CellSize
    encoder: NamedEncoder = EncoderSettings()
    pooling: Pooling = "output"


class FeatureSettings(Settings):
    encoder: NamedEncoder = EncoderSettings()
    cell_um: tuple[CellSize, ...] = Field((112.0,), min_length=1)
    overlap: float = Field(0.0, ge=0, le=0.75)
    region: tuple[str, ...] = ()  # the layers, texts or colours of the annotations that bound the grid
    stages: bool = False  # put a CNN's three earlier stages, pooled, before its own output
    stain_normalisation: bool = False
    precision: Precision = "auto"
    stored_as: Literal["float16", "float32"] = "float16"

    def view(self, cell_um: float) -> View:
        return View(cell_um=cell_um, encoder=self.encoder, pooling="stages" if self.stages else "output")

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
