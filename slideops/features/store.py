"""The store keeps feature files, each under a key of all that went into it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import h5py

from ..errors import SlideError, SlideopsError
from ..slides.grid import Layout, widest_block
from ..slides.slide import PREPROCESSING_VERSION, Slide, SlideInfo
from ..slides.survey import SURVEYS
from ..utils.files import Relocation, file_name
from ..utils.hashing import digest_files, digest_of
from .encoders.encoder import Encoder, fetch_encoders
from .reading import opened, read_info
from .settings import FeatureSettings


@dataclass(frozen=True)
class Embedded:
    slide: Slide
    files: dict[float, Path] = field(default_factory=dict)  # by cell size, which names a view
    error: SlideError | None = None
    fresh: bool = False  # an encoder ran on it, as against finding it in the store

    @property
    def finest(self) -> Path:
        return self.files[min(self.files)]

    @property
    def info(self) -> SlideInfo:
        return read_info(self.finest)


@dataclass(frozen=True)
class Store:
    folder: Path
    settings: FeatureSettings
    encoders: Mapping[float, Encoder]  # by cell size; with none, its files hold only where the tissue is
    by_slide_id: bool = False  # name files for people, rather than by their key

    @classmethod
    def with_encoders(cls, folder: Path, settings: FeatureSettings, by_slide_id: bool = False) -> Self:
        encoders = fetch_encoders(list(map(settings.view, settings.cell_um)), settings.precision)
        return cls(folder, settings, encoders, by_slide_id)

    @property
    def layout(self) -> Layout:
        settings = self.settings
        cell_px = self.encoders[settings.cell_um[0]].input_px if self.encoders else Layout.cell_px
        return Layout(settings.cell_um, cell_px, settings.overlap, settings.region)

    @property
    def widest_block(self) -> int:
        """A screened view is read apart from the others, at its own encoder's resolution."""
        view = self.settings.screened
        encoder = view and self.encoders.get(view.cell_um)
        return max(widest_block(self.layout), widest_block(Layout(cell_px=encoder.input_px)) if encoder else 0)

    @property
    def surveys(self) -> Path:
        return self.folder / SURVEYS

    def find(self, slide: Slide, mpp: float, sizes: Sequence[float]) -> Embedded | None:
        keys = {um: self.key(slide, mpp, um) for um in sizes}
        if all(self._holds(slide, key) for key in keys.values()):
            return Embedded(slide, {um: self.path(slide, key) for um, key in keys.items()})
        return None

    def key(self, slide: Slide, mpp: float, cell_um: float) -> str:
        """`slide` must have its digest, and `mpp` is its resolved scale."""
        region = digest_files([slide.annotations]) if self.settings.region and slide.annotations else None
        if encoder := self.encoders.get(cell_um):
            made_by = [self.settings.of_features(cell_um) | encoder.key_settings, cell_um, encoder.config]
            if self.settings.view(cell_um).screening:
                made_by.append(self.key(slide, mpp, self.settings.cell_um[0]))
        else:
            made_by = [vars(self.layout), cell_um]
        return digest_of(slide.digest, mpp, region, *made_by, PREPROCESSING_VERSION)

    def path(self, slide: Slide, key: str) -> Path:
        return self.folder / (f"{file_name(slide.slide_id)}.h5" if self.by_slide_id else f"{key[:2]}/{key}.h5")

    def relocated(self, move: Relocation) -> Self:
        """Another node needs the encoders, and none of the files that are stored here."""
        return replace(self, encoders={um: encoder.relocated(move) for um, encoder in self.encoders.items()})

    def _holds(self, slide: Slide, key: str) -> bool:
        path = self.path(slide, key)
        if not (self.by_slide_id and path.exists()):
            return path.exists()
        if h5py.is_hdf5(path):
            with opened(path) as file:
                if "key" in file.attrs:
                    return bool(file.attrs["key"] == key)
        raise SlideopsError(f"{path} was not written by slideops and would be overwritten. Choose another folder.")
