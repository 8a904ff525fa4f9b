"""Blocks of cells, decoded by reader processes into memory that the encoder's process shares."""

import mmap
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .grid import Grid
from .readers.base import Box, Pixels
from .readers.opening import open_reader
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


class Canvases:
    """Reused buffers in a nameless file, which a killed run cannot leave behind."""

    def __init__(self, count: int, side: int) -> None:
        self.count, size = count, side * side * 3
        self._offsets = iter(range(0, count * size, size))
        if sys.platform == "linux":
            self.file = os.memfd_create("canvases")
        else:
            with tempfile.TemporaryFile() as file:
                self.file = os.dup(file.fileno())
        os.ftruncate(self.file, count * size)
        self.memory = np.frombuffer(mmap.mmap(self.file, 0), np.uint8)

    def take(self) -> int:
        """The offset of a canvas that nobody has yet."""
        return next(self._offsets)

    def close(self) -> None:
        os.close(self.file)


def canvas_at(memory: NDArray[np.uint8], offset: int, box: Box) -> Pixels:
    return memory[offset : offset + box.height * box.width * 3].reshape(box.height, box.width, 3)


def decode_block(path: Path, block: Block, file: int, offset: int) -> None:
    """Runs in a reader."""
    canvas = canvas_at(_mapped(file), offset, block.box)
    squares = np.concatenate(list(block.squares.values()))
    block.view.read_into(canvas, open_reader(path), block.box.x, block.box.y, squares)


@cache
def _mapped(file: int) -> NDArray[np.uint8]:
    return np.frombuffer(mmap.mmap(file, 0), np.uint8)
