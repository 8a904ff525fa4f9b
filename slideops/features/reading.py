"""Reading a feature file: one HDF5 file for each slide and cell size."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import refuse_newer
from ..slides.facts import Facts

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Positions:
    """Of the cells of one feature file."""

    coords: NDArray[np.int64]  # x, y at level 0
    places: NDArray[np.int64]  # row, column
    side: int  # level-0 pixels


@dataclass(frozen=True)
class Bag(Positions):
    features: NDArray[np.floating]


def read_bag(path: Path) -> Bag:
    with opened(path) as file:
        return Bag(**vars(_positions_in(file)), features=file["features"][:])


def read_positions(path: Path) -> Positions:
    with opened(path) as file:
        return _positions_in(file)


def read_sample(path: Path, cells: int) -> NDArray[np.floating]:
    """The features of at most that many evenly spaced cells."""
    with opened(path) as file:
        features = file["features"]
        return np.asarray(features[:: math.ceil(len(features) / cells)])


def read_mean(path: Path) -> NDArray[np.float32]:
    with opened(path) as file:
        return np.asarray(file["mean"])


def read_facts(path: Path) -> Facts:
    with opened(path) as file:
        return Facts(**json.loads(file.attrs["facts"]))


def opened(path: Path) -> h5py.File:
    file = h5py.File(path, "r", locking=False)
    refuse_newer(path, file.attrs.get("format_version", 0), FORMAT_VERSION)
    return file


def _positions_in(file: h5py.File) -> Positions:
    coords = file["coords"]
    return Positions(coords[:], file["places"][:], int(coords.attrs["patch_size_level0"]))
