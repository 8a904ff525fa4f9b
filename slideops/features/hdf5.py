"""Each slide's features are written to one HDF5 file for each view."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from ..slides.grid import Grid
from ..slides.slide import SlideInfo
from ..utils.files import atomic_write
from .settings import FeatureSettings

FORMAT_VERSION = 1
ENCODED = "encoded"  # in a screened view, the rows that the encoder saw
_CELLS_TO_A_WRITE = 4096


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
        file["coords"].attrs.update(_for_other_readers(info, grid))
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

    def mark_encoded(self, rows: NDArray[np.int64]) -> None:
        self._file[ENCODED] = rows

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


def _for_other_readers(info: SlideInfo, grid: Grid) -> dict[str, float]:
    """CLAM reads `patch_size` pixels at `patch_level`, and TRIDENT at `target_magnification`. Both get level 0."""
    magnification = max(1, round(10 / info.mpp))
    return {
        "patch_size_level0": grid.level0_side,
        "patch_size": grid.level0_side,
        "patch_level": 0,
        "level0_magnification": magnification,
        "target_magnification": magnification,
        "level0_width": info.width,
        "level0_height": info.height,
    }
