"""Every encoder looks alike from here: a folder of plain files that is known by its content, and that models carry."""

import json
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from platformdirs import user_cache_path

from ...errors import SlideopsError
from ...utils.files import Relocation, atomic_write
from ...utils.hashing import digest_of
from ..settings import Moments, Pooling, Precision, View
from .hub import WeightsError, how_to_fetch
from .named import Source, saved_files, source_of

if TYPE_CHECKING:
    import torch

# The first that takes a view serves it. They are named and not imported, since each imports this module.
ENCODERS = ["transformers_encoder:TransformersEncoder", "int8:Int8Encoder", "timm_encoder:TimmEncoder"]
CONFIG = "encoder.json"
_LIGHT_BYTES = 10_000_000

Network = Callable[["torch.Tensor"], "torch.Tensor"]


@dataclass(frozen=True)
class Encoder(ABC):
    folder: Path
    pooling: Pooling = "output"
    precision: Precision = "auto"

    requirements: ClassVar[tuple[str, ...]]  # the libraries that a model which carries it must name
    runs_on_gpus: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def takes(cls, view: View, precision: Precision) -> bool: ...

    @abstractmethod
    def save(self, view: View) -> None:
        """Fetch the weights, and fill the folder with them and with the file that `config` reads."""

    @abstractmethod
    def load(self, device: torch.device, dtype: torch.dtype, threads: int) -> Network:
        """Return a function from normalised images to vectors, in which no image's result depends on the others."""

    @cached_property
    def config(self) -> dict[str, Any]:
        """It has at least `input_px`, `mean`, `std` and the weights' `digest`, and is part of each feature's key."""
        return dict(json.loads((self.folder / CONFIG).read_bytes()))

    @property
    def input_px(self) -> int:
        return int(self.config["input_px"])

    @property
    def is_light(self) -> bool:
        """A light network's time goes into moving its maps about, and not into arithmetic."""
        return sum(file.stat().st_size for file in self.folder.iterdir()) < _LIGHT_BYTES

    @property
    def key_settings(self) -> dict[str, Any]:
        """These are what else decides its features, beside its config and the feature settings."""
        return {}

    def relocated(self, move: Relocation) -> Self:
        return replace(self, folder=move(self.folder))


def encoder_for(view: View, precision: Precision, folder: Path | None = None) -> Encoder:
    """Return the view's encoder in that folder, or else where the user's cache keeps it or will keep it."""
    kinds: list[type[Encoder]] = [pkgutil.resolve_name(f"{__package__}.{name}") for name in ENCODERS]
    # A model may name a folder that is not on this machine, so a kind that goes by that folder says so in its config.
    stated = json.loads((folder / CONFIG).read_bytes()).get("kind") if folder else None
    kind = next(kind for kind in kinds if (kind.__name__ == stated if stated else kind.takes(view, precision)))
    return kind(folder or _cached_at(view, precision), view.pooling, precision)


def fetch_encoder(view: View, precision: Precision) -> Encoder:
    """Only the first call for an encoder needs the network, or PyTorch."""
    from filelock import FileLock

    encoder = encoder_for(view, precision)
    if not encoder.folder.exists():
        with FileLock(encoder.folder.with_suffix(".lock")):
            if not encoder.folder.exists():
                with atomic_write(encoder.folder) as partial:
                    partial.mkdir()
                    replace(encoder, folder=partial).save(view)
    return encoder


def fetch_encoders(views: Sequence[View], precision: Precision) -> dict[float, Encoder]:
    """Return them by cell size. If one cannot be had, the error names all that are still needed."""
    try:
        return {view.cell_um: fetch_encoder(view, precision) for view in views}
    except WeightsError as error:
        missing = [view.encoder for view in views if not encoder_for(view, precision).folder.exists()]
        raise SlideopsError(f"{error}\n{how_to_fetch(missing)}") from error


def _cached_at(view: View, precision: Precision) -> Path:
    wanted = view.encoder
    if wanted.weights and not wanted.weights.is_file():
        raise SlideopsError(f"The encoder's weights {wanted.weights} do not exist. Check the path.")
    local = [wanted.weights] if wanted.weights else saved_files(wanted.name)
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in local]
    # Quantising bakes the pooling in, and a network is cut short after the last block that is pooled.
    baked: object = precision == "int8" and ["int8", view.pooling == "stages"]
    if isinstance(view.pooling, Moments):
        baked = [baked, view.pooling.model_dump(include=None if baked else {"blocks"})]
    # What a name is taken to mean counts too, so that nothing serves that was built on another understanding.
    source = source_of(wanted)
    is_plain = source == Source(architecture=wanted.name, options=wanted.options)
    meaning = wanted.model_dump() if is_plain else source.model_dump(include=set(Source.model_fields))
    return user_cache_path("slideops", ensure_exists=True) / "encoders" / digest_of(meaning, stamps, baked)
