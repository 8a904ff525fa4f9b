"""A file of one slide's features is read here, whether slideops, TRIDENT, CLAM or STAMP wrote it, or it is a tensor."""

import json
import math
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import SlideError, refuse_newer
from ..slides.slide import SlideInfo
from .hdf5 import FORMAT_VERSION
from .settings import FeatureKind, FeatureSettings

_NAMES = ("features", "feats")
_APART = 4  # places between two cells that no kernel may take for neighbours


@dataclass(frozen=True)
class Positions:
    """These say where the cells of one feature file lie."""

    coords: NDArray[np.int64]  # x, y at level 0
    places: NDArray[np.int64]  # row, column
    side: int  # level-0 pixels; 0 where the file has no coordinates


@dataclass(frozen=True)
class Bag(Positions):
    features: NDArray[np.floating]
    weights: NDArray[np.float32]  # how much each cell counts before attention


def read_bag(path: Path) -> Bag:
    with opened(path) as file:
        positions = file.positions
        weights = (
            file.arrays["tissue"][:] if file.is_ours and "tissue" in file.arrays else np.ones(len(positions.places))
        )
        return Bag(**vars(positions), features=file.features(), weights=weights.astype(np.float32))


def read_positions(path: Path) -> Positions:
    with opened(path) as file:
        return file.positions


def read_sample(path: Path, cells: int) -> NDArray[np.floating]:
    """Return the features of at most that many evenly spaced cells."""
    with opened(path) as file:
        return file.features(step=math.ceil(len(file.matrix) / cells))


def read_mean(path: Path) -> NDArray[np.float32]:
    with opened(path) as file:
        return np.asarray(file.arrays["mean"] if file.is_ours else file.features().mean(axis=0, dtype=np.float32))


def read_info(path: Path) -> SlideInfo:
    with opened(path) as file:
        return SlideInfo(**json.loads(file.attrs["facts"])) if file.is_ours else SlideInfo.of_features(len(file.matrix))


@contextmanager
def opened(path: Path) -> Iterator[FeatureFile]:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".pt"):
        yield FeatureFile(_array_in(path) if suffix == ".npy" else _tensors_in(path), {})
    else:
        with h5py.File(path, "r", locking=False) as file:
            if (own := FeatureFile(file, file.attrs)).is_ours:
                refuse_newer(path, file.attrs["format_version"], FORMAT_VERSION)
            yield own


@dataclass(frozen=True)
class FeatureFile:
    arrays: Mapping[str, Any]
    attrs: Mapping[str, Any]

    @cached_property
    def is_ours(self) -> bool:
        return "facts" in self.attrs

    @cached_property
    def matrix(self) -> Any:
        """It has a row for each cell, and is left unread where the format allows."""
        name = next((name for name in _NAMES if name in self.arrays), None)
        if name is None:
            raise SlideError(f"it holds no `features` or `feats`, only {', '.join(map(str, self.arrays)) or 'nothing'}")
        stored = self.arrays[name]
        shape = getattr(stored, "shape", ())
        if not shape or stored.dtype.kind not in "fiu" or math.prod(shape[:-2]) != 1:
            raise SlideError(f"its features are not a table of numbers with a row for each patch (shape {shape})")
        if not math.prod(shape):
            raise SlideError("it has no rows of features")
        return self._original(stored if len(shape) == 2 else np.reshape(stored, (-1, shape[-1])))

    def features(self, step: int = 1) -> NDArray[np.floating]:
        rows = np.asarray(self.matrix[::step])
        return np.require(rows, np.float16 if rows.dtype == np.float16 else np.float32, ("C", "W"))

    @cached_property
    def positions(self) -> Positions:
        coords = self.arrays.get("coords")
        if self.is_ours and coords is not None:
            return Positions(coords[:], self.arrays["places"][:], int(coords.attrs["patch_size_level0"]))
        cells = len(self.matrix)
        alone = np.column_stack([np.full(cells, -_APART), np.arange(cells) * _APART])
        if coords is None:
            return Positions(np.zeros((cells, 2), np.int64), alone + np.array([_APART, 0]), 0)
        corners = np.atleast_2d(np.squeeze(self._original(coords)))
        if corners.shape != (cells, 2) or not np.isfinite(corners).all():
            raise SlideError(
                f"its coordinates (shape {corners.shape}) are not an x and a y for each of its {cells} rows"
            )
        stated = _attrs_of(coords).get("patch_size_level0") or self.attrs.get("tile_size_um")
        step = _usual_step(corners) or stated or 1
        places = np.rint((corners - corners.min(axis=0))[:, ::-1] / step).astype(np.int64)
        # CLAM lays a grid on each piece of tissue, so two cells can fall on one place.
        repeated = np.setdiff1d(np.arange(cells), np.unique(places, axis=0, return_index=True)[1])
        places[repeated] = alone[repeated]
        return Positions(np.rint(corners).astype(np.int64), places - places.min(axis=0), max(1, round(stated or step)))

    @property
    def in_slide_pixels(self) -> bool:
        """STAMP's coordinates are in microns, or in the pixels of a shrunken slide."""
        return "feats" not in self.arrays

    @property
    def kind(self) -> FeatureKind:
        width = self.matrix.shape[1]
        if self.is_ours:
            made = FeatureSettings.model_validate_json(self.attrs["settings"])
            weights = f" with {made.encoder.weights.name}" if made.encoder.weights else ""
            return FeatureKind(
                width=width, encoder=Path(made.encoder.name).name + weights, scale=f"{made.cell_um[0]:g} µm"
            )
        stated = {**self.attrs, **_attrs_of(self.arrays.get("coords")), **_attrs_of(self.arrays.get("features"))}
        scale = f"{float(stated['tile_size_um']):g} µm" if "tile_size_um" in stated else ""
        if "patch_size" in stated and "target_magnification" in stated:
            scale = f"{int(stated['patch_size'])} px and {float(stated['target_magnification']):g}×"
        encoder = np.array(stated.get("encoder", stated.get("extractor", ""))).astype(str)
        return FeatureKind(width=width, encoder=str(encoder), scale=scale)

    def _original(self, rows: Any) -> Any:
        """Early releases of STAMP add a distorted copy of some cells."""
        copies = np.asarray(self.arrays["augmented"], bool) if "augmented" in self.arrays else np.zeros(0, bool)
        return np.asarray(rows)[~copies] if copies.any() else rows


def _attrs_of(array: Any) -> Mapping[str, Any]:
    return getattr(array, "attrs", {})


def _usual_step(corners: NDArray[Any]) -> float:
    """Return the usual distance from a cell to its nearest neighbour, or 0 if it has none."""
    from scipy.spatial import KDTree

    nearest = KDTree(corners).query(corners[:: math.ceil(len(corners) / 200)], 2, p=np.inf)[0][:, 1]
    apart = nearest[np.isfinite(nearest) & (nearest > 0)]
    return float(np.quantile(apart, 0.25, method="lower")) if len(apart) else 0


def _array_in(path: Path) -> dict[str, Any]:
    try:
        return {"features": np.load(path, mmap_mode="r", allow_pickle=False)}
    except (ValueError, EOFError) as error:
        raise SlideError(
            "it is damaged, or holds pickled objects, which are never loaded. Save a plain array with numpy.save"
        ) from error


def _tensors_in(path: Path) -> dict[str, Any]:
    import torch

    if not zipfile.is_zipfile(path):
        raise SlideError(
            "it is damaged, or in the format of PyTorch before 1.6, which cannot be loaded safely. "
            "Save it again with a later torch.save"
        )
    try:
        stored = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise SlideError(
            "it is damaged, or holds pickled objects, which are never loaded. Save a plain tensor with torch.save"
        ) from error
    named = stored if isinstance(stored, dict) else {"features": stored}
    tensors = {name: own.detach() for name, own in named.items() if isinstance(own, torch.Tensor)}
    return {name: (own.float() if own.dtype == torch.bfloat16 else own).numpy() for name, own in tensors.items()}
