"""An encoder's name is resolved here to where its weights lie and how it is built, with no network."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, JsonValue

from ...errors import SlideopsError
from ...utils.settings import Settings
from ..settings import Channels, EncoderSettings

HUB_CONFIG = "config.json"
USUAL_CELL_UM, USUAL_PX = 112.0, 224
_HUB_PREFIX = re.compile(r"^hf[-_]hub:")
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(@.+)?")


class Source(Settings):
    """What is left empty comes from the model's own config."""

    library: Literal["timm", "transformers"] = "timm"
    repository: str = ""  # on the Hugging Face hub
    folder: Path | None = None  # in place of that
    architecture: str = ""  # timm's name for it
    weights: Path | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    mean: Channels | None = None
    std: Channels | None = None
    px: int | None = None  # what a cell is resampled to
    crop_px: int | None = None  # the middle of that, if the network sees no more

    @property
    def page(self) -> str:
        return f"https://huggingface.co/{self.repository.partition('@')[0]}"

    @property
    def is_timms_own(self) -> bool:
        """Then timm knows its statistics and where its weights are."""
        return not (self.repository or self.folder)


class Named(Source):
    terms: str
    gated: bool = False  # its authors must grant access
    cell_um: float = USUAL_CELL_UM
    px: int = USUAL_PX
    million_parameters: int
    gmacs: float


@cache
def named_encoders() -> dict[str, Named]:
    listed = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    return {name: Named.model_validate(own) for name, own in listed.items()}


def source_of(wanted: EncoderSettings) -> Source:
    """What a user has stated holds over what the name implies."""
    source = _implied_by(wanted.name)
    stated = wanted.model_dump(include={"weights", "mean", "std", "px"}, exclude_none=True)
    options = source.options | wanted.options
    if source.library == "timm":
        options = completed(options, source.architecture, source.crop_px or wanted.px)
    if "img_size" in wanted.options and not source.crop_px:
        stated.setdefault("px", None)
    return source.model_copy(update=stated | {"options": options})


def scale_of(name: str) -> float:
    """Return the side, in microns, of the cells that its authors give it."""
    source = _implied_by(name)
    return source.cell_um if isinstance(source, Named) else USUAL_CELL_UM


def portable_name(name: str) -> str:
    """Return the name as a study can keep it, or refuse it if it is surely no encoder's."""
    source = _implied_by(name)
    if source.is_timms_own:
        refuse_unknown(name, source)
    return str(source.folder or name)


def refuse_unknown(name: str, source: Source) -> None:
    import timm

    if not timm.is_model(source.architecture):
        raise SlideopsError(
            f"There is no encoder '{name}'. Give one that `slideops encoders` lists, a timm name, hf-hub:owner/model "
            "for a timm model on the hub, owner/model for a transformers one, or a folder with a model's config.json."
        )


def completed(options: dict[str, Any], architecture: str, px: int | None) -> dict[str, Any]:
    """Add what timm would silently get wrong: it gates SwiGLU with GELU, and runs DINOv2 at 518 px."""
    implied: dict[str, Any] = {}
    if options.get("mlp_layer") == "SwiGLUPacked":
        implied["act_layer"] = "SiLU"
    if "dinov2" in architecture:
        implied["img_size"] = px or USUAL_PX
    return implied | options


def saved_files(name: str) -> list[Path]:
    """Return the files of the model's folder that an encoder's name is, if it is one."""
    folder = Path(name.removeprefix("local-dir:"))
    return sorted(file for file in folder.iterdir() if file.is_file()) if (folder / HUB_CONFIG).is_file() else []


def _implied_by(name: str) -> Source:
    if files := saved_files(name):
        folder = files[0].parent.resolve()
        is_transformers = b'"model_type"' in (folder / HUB_CONFIG).read_bytes()
        return Source(library="transformers" if is_transformers else "timm", folder=folder)
    bare = _HUB_PREFIX.sub("", name)
    if bare.startswith("timm/") and "@" not in bare:
        return Source(architecture=bare.removeprefix("timm/"))
    for known, named in named_encoders().items():
        if bare.lower() in (known, named.repository.lower()):
            return named
    if _REPOSITORY.fullmatch(bare):  # each library's pages spell a name in their own way
        return Source(library="transformers" if bare == name else "timm", repository=bare)
    return Source(architecture=name)
