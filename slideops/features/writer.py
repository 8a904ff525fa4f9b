import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from ..files import written
from ..slides.facts import Facts
from ..slides.grid import Grid
from .settings import FeatureSettings
from .store import FORMAT_VERSION


class FeatureWriter:
    """Takes a slide's features as they come, so that memory does not grow with the slide."""

    def __init__(self, path: Path, key: str, settings: FeatureSettings, facts: Facts, grid: Grid) -> None:
        self._stack = ExitStack()
        self._file = file = self._stack.enter_context(
            h5py.File(self._stack.enter_context(written(path)), "w", locking=False)
        )
        file.attrs.update(
            format_version=FORMAT_VERSION, key=key, settings=settings.model_dump_json(), facts=json.dumps(asdict(facts))
        )
        file["coords"], file["places"] = grid.coords, grid.places
        file["coords"].attrs["patch_size_level0"] = grid.level0_side
        self._cells, self._dtype = len(grid), settings.stored_as
        self._written = 0

    def append(self, features: NDArray[np.float32]) -> None:
        if not self._written:
            self._features = self._file.create_dataset("features", (self._cells, features.shape[1]), self._dtype)
            self._sum = np.zeros(features.shape[1])
        stored = torch.from_numpy(features).to(getattr(torch, self._dtype))  # far faster than NumPy or HDF5
        self._features[self._written : self._written + len(features)] = stored.numpy()
        self._sum += features.sum(axis=0, dtype=np.float64)
        self._written += len(features)

    def commit(self) -> None:
        assert self._written == self._cells
        self._file["mean"] = (self._sum / self._cells).astype(np.float32)
        self._stack.close()

    def discard(self) -> None:
        self._stack.__exit__(InterruptedError, InterruptedError(), None)
