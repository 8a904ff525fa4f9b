"""Where feature files are kept, each keyed by all that went into it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import h5py

from ..errors import SlideError, SlideopsError
from ..slides.grid import Layout
from ..slides.slide import PREPROCESSING_VERSION, Slide, SlideInfo
from ..utils.files import file_name
from ..utils.hashing import digest_files, digest_of
from .encoders.encoder import Weights
from .hdf5 import opened, read_info
from .settings import FeatureSettings


@dataclass(frozen=True)
class Embedded:
    slide: Slide
    files: dict[float, Path] = field(default_factory=dict)  # by cell size
    error: SlideError | None = None
    fresh: bool = False  # the encoder ran on it, as against finding it in the store

    @property
    def finest(self) -> Path:
        """The file of the smallest cells."""
        return self.files[min(self.files)]

    @property
    def info(self) -> SlideInfo:
        return read_info(self.finest)


@dataclass(frozen=True)
class Store:
    folder: Path
    settings: FeatureSettings
    weights: Weights
    by_slide_id: bool = False  # name files for people, rather than by their key

    @property
    def layout(self) -> Layout:
        return Layout(self.settings.cell_um, self.weights.input_px, self.settings.overlap, self.settings.region)

    def find(self, slide: Slide, mpp: float, sizes: Sequence[float]) -> Embedded | None:
        keys = {um: self.key(slide, mpp, um) for um in sizes}
        if all(self._holds(slide, key) for key in keys.values()):
            return Embedded(slide, {um: self.path(slide, key) for um, key in keys.items()})
        return None

    def key(self, slide: Slide, mpp: float, cell_um: float) -> str:
        """`slide` must have its digest, and `mpp` is its resolved scale."""
        region = digest_files([slide.annotations]) if self.settings.region and slide.annotations else None
        # The weights' config stands for the encoder, so that it does not matter where its file lay.
        settings = self.settings.model_dump(exclude={"encoder"})
        if self.weights.quantised_at_run_time:
            settings["cells_at_once"] = 1  # the features that were made from whole batches are not to be used
        return digest_of(slide.digest, mpp, region, settings, cell_um, self.weights.config, PREPROCESSING_VERSION)

    def path(self, slide: Slide, key: str) -> Path:
        return self.folder / (f"{file_name(slide.slide_id)}.h5" if self.by_slide_id else f"{key[:2]}/{key}.h5")

    def _holds(self, slide: Slide, key: str) -> bool:
        path = self.path(slide, key)
        if not (self.by_slide_id and path.exists()):
            return path.exists()
        if h5py.is_hdf5(path):
            with opened(path) as file:
                if "key" in file.attrs:
                    return bool(file.attrs["key"] == key)
        raise SlideopsError(f"{path} was not written by slideops and would be overwritten. Choose another folder.")
