"""Feature files: one HDF5 file for each slide and cell size, keyed by all that went into it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import SlideError, SlideopsError
from ..files import digest_files, digest_of, file_name
from ..slides.facts import PREPROCESSING_VERSION, Facts
from ..slides.grid import Layout
from ..slides.slide import Slide
from .settings import FeatureSettings
from .weights import Weights

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Bag:
    """The cells of one feature file."""

    features: NDArray[np.floating]
    coords: NDArray[np.int64]  # x, y at level 0
    places: NDArray[np.int64]  # row, column
    side: int  # level-0 pixels


def read_bag(path: Path, cells: int | None = None) -> Bag:
    """With `cells`, the features of only that many."""
    with _opened(path) as file:
        coords = file["coords"]
        return Bag(file["features"][:cells], coords[:], file["places"][:], int(coords.attrs["patch_size_level0"]))


def read_sample(path: Path, cells: int) -> NDArray[np.floating]:
    """The features of at most that many evenly spaced cells."""
    with _opened(path) as file:
        features = file["features"]
        return np.asarray(features[:: -(-len(features) // cells)])


def read_mean(path: Path) -> NDArray[np.float32]:
    with _opened(path) as file:
        return np.asarray(file["mean"])


def read_facts(path: Path) -> Facts:
    with _opened(path) as file:
        return Facts(**json.loads(file.attrs["facts"]))


def _opened(path: Path) -> h5py.File:
    file = h5py.File(path, "r", locking=False)
    if file.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise SlideopsError(f"{path} was written by a newer slideops. Upgrade to read it.")
    return file


@dataclass(frozen=True)
class Embedded:
    slide: Slide
    files: dict[float, Path] = field(default_factory=dict)  # by cell size
    error: SlideError | None = None
    fresh: bool = False  # the encoder ran on it, as against finding it in the store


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
        return digest_of(slide.digest, mpp, region, settings, cell_um, self.weights.config, PREPROCESSING_VERSION)

    def path(self, slide: Slide, key: str) -> Path:
        return self.folder / (f"{file_name(slide.slide_id)}.h5" if self.by_slide_id else f"{key[:2]}/{key}.h5")

    def _holds(self, slide: Slide, key: str) -> bool:
        path = self.path(slide, key)
        if not (self.by_slide_id and path.exists()):
            return path.exists()
        if h5py.is_hdf5(path):
            with _opened(path) as file:
                if "key" in file.attrs:
                    return bool(file.attrs["key"] == key)
        raise SlideopsError(f"{path} was not written by slideops and would be overwritten. Choose another folder.")
