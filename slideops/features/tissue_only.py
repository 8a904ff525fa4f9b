"""Methods that read pixels themselves need only know where the tissue is, so this source runs no encoder.

Its files have no features. Their `mean` describes the texture of a few cells, by which unfamiliar slides are told.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ..errors import SlideError
from ..slides.grid import Grid
from ..slides.pixels import read_squares
from ..slides.pool import ReaderPool
from ..slides.slide import Slide
from ..slides.survey import identify, survey_to_embed
from ..utils.logging import tracked
from .hdf5 import FeatureWriter
from .store import Embedded, Store

_SAMPLED_CELLS = 12
_PX = 224
_OCTAVES = 5
_DENSITIES = -np.log(np.arange(256).clip(1) / 255, dtype=np.float32)
_GREY_AND_HUE = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0]], np.float32)


class TissueOnly:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers = ReaderPool()

    def bags(self, slides: Sequence[Slide], folder: Path, sizes: Sequence[float]) -> Generator[Embedded]:
        results = self._readers.map(_stored, slides, replace(self._store, folder=folder), sizes)
        for result, slide in zip(tracked("Finding tissue", results, slides), slides, strict=True):
            yield Embedded(slide, error=result) if isinstance(result, SlideError) else result

    def close(self) -> None:
        self._readers.__exit__()


def _stored(slide: Slide, store: Store, sizes: Sequence[float]) -> Embedded:
    """This runs in a reader."""
    slide, mpp = identify(slide)
    if not store.find(slide, mpp, sizes):
        found = survey_to_embed(slide, mpp, store.layout, store.surveys)
        for um in sizes:
            key = store.key(slide, mpp, um)
            texture = _texture(slide, found.grids[um])
            FeatureWriter(store.path(slide, key), key, store.settings, found.info, found.grids[um]).commit(texture)
    return Embedded(slide, {um: store.path(slide, store.key(slide, mpp, um)) for um in sizes})


def _texture(slide: Slide, grid: Grid) -> np.ndarray:
    """For each octave of detail, return its share of the contrast in brightness and in hue, and its skew."""
    chosen = np.unique(np.linspace(0, len(grid) - 1, _SAMPLED_CELLS).astype(int))
    moments = np.zeros((_OCTAVES, 3))
    for cell in read_squares(slide.path, grid.coords[chosen] + grid.level0_side / 2, grid.level0_side, _PX):
        density = cv2.transform(cv2.LUT(cell, _DENSITIES), _GREY_AND_HUE)
        for octave in range(_OCTAVES):
            coarser = cv2.pyrDown(density)
            grey, hue = cv2.split(cv2.subtract(density, cv2.pyrUp(coarser)))
            moments[octave] += np.square(grey).mean(), np.square(hue).mean(), (np.square(grey) * grey).mean()
            density = coarser
    energies = moments[:, :2] + 1e-9
    skews = moments[:, 2] / energies[:, 0] ** 1.5 * len(chosen) ** 0.5
    return np.append(np.log(energies / energies[:, 0].sum()), skews)
