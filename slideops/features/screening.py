"""Screening chooses the few cells of a slide that a strong encoder sees, going by a light encoder's features of all.

Each next cell is the one least like all that are chosen, so rare tissue comes first and common tissue is seen seldom.
Every other cell takes the features of the chosen cells that are most like it. No label is used, so the result is stored
once and is the same in training and scoring.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import SlideError
from ..slides.grid import MOST_ENLARGEMENT, SCALE_TOLERANCE, Grid
from ..slides.readers.opening import open_reader
from ..slides.resolution import Resolution
from .hdf5 import ENCODED
from .reading import opened
from .settings import Screening

_BLOCK_PX = 3072  # with a cell's side, it fits in the loader's buffers
_PART_CELLS = 8192  # a slide is screened in parts, so that time and memory grow no faster than it does
_DIRECTIONS = 64
_STAND_INS = 3

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Choice:
    grid: Grid  # every cell, at the resolution that the strong encoder needs
    encoded: Indices  # ascending
    stand_ins: Indices  # cell, stand-in: a place in `encoded`
    shares: Floats  # cell, stand-in

    @property
    def to_encode(self) -> Grid:
        return _cells_of(self.grid, self.encoded)

    def spread(self, features: Floats) -> Iterator[Floats]:
        """Given the features of the encoded cells, yield those of every cell, a part at a time."""
        from scipy.sparse import csr_array

        rows = np.repeat(np.arange(len(self.grid)), self.shares.shape[1])
        mixer = csr_array((self.shares.ravel(), (rows, self.stand_ins.ravel())), (len(self.grid), len(features)))
        for start in range(0, len(self.grid), _PART_CELLS):
            yield mixer[start : start + _PART_CELLS] @ features


def screen(slide: Path, grid: Grid, px: int, screening: Screening, light: Path) -> Choice | Grid:
    """Return the grid alone if every cell is to be encoded. `light` holds the light features. This runs in a reader."""
    from scipy.spatial import KDTree

    grid = _for_input_of(px, grid, slide)
    count = screening.cells_of(len(grid))
    if count == len(grid):
        return grid
    encoded: list[int] = []
    stand_ins = []
    shares = []
    with opened(light) as file:
        seen = file.positions
        rows = KDTree(seen.coords + seen.side / 2).query(grid.coords + grid.level0_side / 2)[1]
        for part in np.array_split(np.arange(len(grid)), math.ceil(len(grid) / _PART_CELLS)):
            first, last = rows[part].min(), rows[part].max()
            points = _points(file.matrix[first : last + 1][rows[part] - first], grid.places[part])
            chosen = _farthest_first(points, max(_STAND_INS, math.ceil(count * len(part) / len(grid))))
            nearest, weights = _nearest(points, chosen)
            stand_ins.append(nearest + len(encoded))
            shares.append(weights)
            encoded += part[chosen].tolist()
    return Choice(grid, np.array(encoded), np.concatenate(stand_ins), np.concatenate(shares))


def cells_encoded(path: Path) -> tuple[int, int]:
    """Return how many cells of a feature file its encoder saw, and how many it has."""
    with opened(path) as file:
        return len(file.arrays.get(ENCODED, file.matrix)), len(file.matrix)


def _for_input_of(px: int, grid: Grid, slide: Path) -> Grid:
    """Return the same cells, to be read at a resolution that is fine enough for an input of that side."""
    if px > grid.level0_side * MOST_ENLARGEMENT * (1 + SCALE_TOLERANCE):
        raise SlideError(
            f"it is too coarse for the strong encoder, and would be enlarged {px / grid.level0_side:.0f} times. "
            "Use a finer scan, or correct its scale in the table's mpp column"
        )
    resolution = Resolution.nearest(open_reader(slide), grid.level0_side / px * (1 + SCALE_TOLERANCE))
    finer = grid.resolution.downsample / resolution.downsample
    corners = np.rint(grid.corners * finer).astype(np.int64)
    blocks = np.unique(corners[:, ::-1] // _BLOCK_PX, axis=0, return_inverse=True)[1]
    moved = replace(grid, resolution=resolution, side=round(grid.side * finer), corners=corners, blocks=blocks)
    return _cells_of(moved, np.argsort(blocks, kind="stable"))


def _cells_of(grid: Grid, cells: Indices) -> Grid:
    return replace(grid, **{name: getattr(grid, name)[cells] for name in ("corners", "places", "blocks", "tissue")})


def _points(features: NDArray[np.floating], places: Indices) -> Floats:
    """Describe each cell and, since a lesion is more than one odd cell, the tissue around it, with equal weight."""
    from scipy.spatial import KDTree

    own = _whitened(features.astype(np.float32))
    neighbours = KDTree(places).query(places, 9, distance_upper_bound=1.5)[1]  # a missing one is the row past the last
    around = np.vstack([own, np.zeros_like(own[:1])])[neighbours].sum(axis=1)
    return np.hstack([half / (np.linalg.norm(half) + 1e-9) for half in (own, around)])


def _whitened(features: Floats) -> Floats:
    """Every strong direction counts alike, or stain and the amount of glass would decide."""
    scaled = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    directions = np.random.default_rng(0).standard_normal((scaled.shape[1], _DIRECTIONS), np.float32)
    for _ in range(2):
        directions = np.linalg.qr(scaled.T @ (scaled @ directions)).Q
    return np.asarray(np.linalg.qr(scaled @ directions).Q)


def _farthest_first(points: Floats, count: int) -> Indices:
    lengths = np.square(points).sum(axis=1)
    distances = np.full(len(points), np.inf, np.float32)
    chosen = [int(lengths.argmax())]
    while len(chosen) < count:
        last = chosen[-1]
        distances = np.minimum(distances, lengths - 2 * (points @ points[last]) + lengths[last])
        distances[last] = -np.inf
        chosen.append(int(distances.argmax()))
    return np.sort(chosen)


def _nearest(points: Floats, chosen: Indices) -> tuple[Indices, Floats]:
    """Return each point's nearest chosen ones, and their shares, which fall steeply with distance."""
    lengths = np.square(points).sum(axis=1)
    squared = lengths[:, None] - 2 * (points @ points[chosen].T) + lengths[chosen]
    nearest = squared.argpartition(_STAND_INS - 1, axis=1)[:, :_STAND_INS]
    weights = np.take_along_axis(squared, nearest, axis=1).clip(1e-12) ** -2
    nearest[chosen] = np.arange(len(chosen))[:, None]  # an encoded cell keeps its own features
    weights[chosen] = np.eye(_STAND_INS)[0]
    return nearest, weights / weights.sum(axis=1, keepdims=True)
