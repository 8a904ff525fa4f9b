from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue, field_validator

from ..utils.settings import Settings

Precision = Literal["auto", "fp32", "fp16", "bf16", "int8"]
CellSize = Annotated[float, Field(ge=8, le=2048)]
_LARGEST_CELL_RATIO = 8


class EncoderSettings(Settings):
    name: str = "resnet18.tv_in1k"  # a timm name, `hf-hub:owner/model`, or a folder that timm saved
    weights: Path | None = None  # a local file, in place of the name's own weights
    options: dict[str, JsonValue] = Field(default_factory=dict)  # passed to timm.create_model


class FeatureSettings(Settings):
    encoder: EncoderSettings = EncoderSettings()
    cell_um: tuple[CellSize, ...] = Field((112.0,), min_length=1)
    overlap: float = Field(0.0, ge=0, le=0.75)
    region: tuple[str, ...] = ()  # the layers, texts or colours of the annotations that bound the grid
    stages: bool = False  # put a CNN's three earlier stages, pooled, before its own output
    stain_normalisation: bool = False
    precision: Precision = "auto"
    stored_as: Literal["float16", "float32"] = "float16"

    @field_validator("encoder", mode="before")
    @classmethod
    def _a_name_will_do(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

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
