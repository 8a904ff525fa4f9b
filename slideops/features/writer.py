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
from .reading import FORMAT_VERSION
from .settings import FeatureSettings

_CELLS_TO_A_WRITE = 4096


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
        self._waiting: list[NDArray[np.float32]] = []
        self._received = self._written = 0

    def append(self, features: NDArray[np.float32]) -> None:
        self._waiting.append(features)
        self._received += len(features)
        if self._received == self._cells or self._received - self._written >= _CELLS_TO_A_WRITE:
            self._flush()

    def commit(self) -> None:
        assert self._written == self._cells
        self._file["mean"] = (self._sum / self._cells).float().numpy()
        self._stack.close()

    def discard(self) -> None:
        self._stack.__exit__(InterruptedError, InterruptedError(), None)

    def _flush(self) -> None:
        features = torch.from_numpy(np.concatenate(self._waiting))  # PyTorch converts far faster than NumPy or HDF5
        if not self._written:
            self._features = self._file.create_dataset("features", (self._cells, features.shape[1]), self._dtype)
            self._sum = torch.zeros(features.shape[1], dtype=torch.float64)
        self._features[self._written : self._received] = features.to(getattr(torch, self._dtype)).numpy()
        self._sum += features.sum(0)
        self._waiting, self._written = [], self._received
