"""Blocks of neighbouring cells, each of which is decoded in one go."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .grid import Grid
from .readers.base import Box
from .view import View


@dataclass(frozen=True)
class Block:
    view: View
    box: Box
    squares: dict[float, NDArray[np.int64]]  # by cell size: x, y, side within the box


def blocks_of(grids: Mapping[float, Grid]) -> Iterator[Block]:
    """Every cell size is cut from the same blocks, so that several cost one decode."""
    for number in np.unique(np.concatenate([grid.blocks for grid in grids.values()])):
        squares = {}
        for um, grid in grids.items():
            corners = grid.corners[slice(*np.searchsorted(grid.blocks, [number, number + 1]))]
            if len(corners):
                squares[um] = np.column_stack([corners, np.full(len(corners), grid.side)])
        every = np.concatenate(list(squares.values()))
        x, y = every[:, :2].min(axis=0).tolist()
        right, bottom = (every[:, :2] + every[:, 2:]).max(axis=0).tolist()
        within = {um: cells - (x, y, 0) for um, cells in squares.items()}
        yield Block(grid.view, Box(x, y, right - x, bottom - y), within)
