"""Each slide has one HDF5 feature file for each view."""

import json
import math
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import refuse_newer
from ..slides.grid import Grid
from ..slides.slide import SlideInfo
from ..utils.files import atomic_write
from .settings import FeatureSettings

FORMAT_VERSION = 1
_CELLS_TO_A_WRITE = 4096


@dataclass(frozen=True)
class Positions:
    """These say where the cells of one feature file lie."""

    coords: NDArray[np.int64]  # x, y at level 0
    places: NDArray[np.int64]  # row, column
    side: int  # level-0 pixels


@dataclass(frozen=True)
class Bag(Positions):
    features: NDArray[np.floating]
    weights: NDArray[np.float32]  # how much each cell counts before attention


def read_bag(path: Path) -> Bag:
    with opened(path) as file:
        weights = file["tissue"][:] if "tissue" in file else np.ones(len(file["coords"]), np.float32)
        return Bag(**vars(_positions_in(file)), features=file["features"][:], weights=weights)


def read_positions(path: Path) -> Positions:
    with opened(path) as file:
        return _positions_in(file)


def read_sample(path: Path, cells: int) -> NDArray[np.floating]:
    """Return the features of at most that many evenly spaced cells."""
    with opened(path) as file:
        features = file["features"]
        return np.asarray(features[:: math.ceil(len(features) / cells)])


def read_mean(path: Path) -> NDArray[np.float32]:
    with opened(path) as file:
        return np.asarray(file["mean"])


def read_info(path: Path) -> SlideInfo:
    with opened(path) as file:
        return SlideInfo(**json.loads(file.attrs["facts"]))


def opened(path: Path) -> h5py.File:
    file = h5py.File(path, "r", locking=False)
    refuse_newer(path, file.attrs.get("format_version", 0), FORMAT_VERSION)
    return file


def _positions_in(file: h5py.File) -> Positions:
    coords = file["coords"]
    return Positions(coords[:], file["places"][:], int(coords.attrs["patch_size_level0"]))


class FeatureWriter:
    """It takes a slide's features as they come, so that memory does not grow with the slide."""

    def __init__(self, path: Path, key: str, settings: FeatureSettings, info: SlideInfo, grid: Grid) -> None:
        self._stack = ExitStack()
        self._file = file = self._stack.enter_context(
            h5py.File(self._stack.enter_context(atomic_write(path)), "w", locking=False)
        )
        file.attrs.update(
            format_version=FORMAT_VERSION, key=key, settings=settings.model_dump_json(), facts=json.dumps(asdict(info))
        )
        file["coords"] = grid.coords
        file["places"] = grid.places
        file["coords"].attrs["patch_size_level0"] = grid.level0_side
        if settings.views:  # a large cell is often mostly glass
            file["tissue"] = grid.tissue.astype(np.float32)
        self._cells = len(grid)
        self._dtype = settings.stored_as
        self._waiting: list[NDArray[np.float32]] = []
        self._received = self._written = 0

    def append(self, features: NDArray[np.float32]) -> None:
        self._waiting.append(features)
        self._received += len(features)
        if self._received == self._cells or self._received - self._written >= _CELLS_TO_A_WRITE:
            self._flush()

    @property
    def complete(self) -> bool:
        return self._written == self._cells

    def commit(self, mean: NDArray[np.floating] | None = None) -> None:
        """A file with no features is given its `mean`."""
        self._file["mean"] = (self._sum / self._cells if mean is None else mean).astype(np.float32)
        self._stack.close()

    def discard(self) -> None:
        self._stack.__exit__(InterruptedError, InterruptedError(), None)

    def _flush(self) -> None:
        import torch

        features = torch.from_numpy(np.concatenate(self._waiting))  # PyTorch converts far faster than NumPy or HDF5
        if not self._written:
            self._features = self._file.create_dataset("features", (self._cells, features.shape[1]), self._dtype)
            self._sum = np.zeros(features.shape[1])
        self._features[self._written : self._received] = features.to(getattr(torch, self._dtype)).numpy()
        self._sum += features.sum(0).numpy()
        self._waiting = []
        self._written = self._received
