"""A resolution is a pyramid level, shrunk by a power of two."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .readers.base import Box, Pixels, Pyramid, Reader, shrunk

_BAND_PIXELS = 16_000_000


@dataclass(frozen=True)
class Resolution:
    level: int
    shrink: int
    downsample: float  # level-0 pixels in one of its pixels

    @classmethod
    def nearest(cls, reader: Reader | Pyramid, downsample: float) -> Resolution:
        """Return the coarsest that is at least this fine, or else level 0."""
        factors = [_downsample_of(reader, level) for level in range(len(reader.levels))]
        level = max((i for i, factor in enumerate(factors) if factor <= downsample), default=0)
        shrink = 2 ** max(0, math.floor(math.log2(downsample / factors[level])))
        return cls(level, shrink, factors[level] * shrink)

    def cover(self, box: Box) -> Box:
        """Return a box of level 0 in this resolution's pixels."""
        x, y, width, height = (int(value / self.downsample) for value in box)
        return Box(x, y, max(width, 1), max(height, 1))

    def read(self, reader: Reader, box: Box) -> Pixels:
        canvas = np.empty((box.height, box.width, 3), np.uint8)
        self.read_into(canvas, reader, box.x, box.y)
        return canvas

    def read_into(
        self, canvas: Pixels, reader: Reader, x: int, y: int, squares: NDArray[np.int64] | None = None
    ) -> None:
        """Fill the canvas from x, y. Given `squares` (x, y, side on the canvas), only what they need is read."""
        level = reader.levels[self.level]
        by_tile = math.gcd(self.shrink, level.tile_width, level.tile_height, 8)
        if by_tile == self.shrink:
            self._paste_tiles(canvas, reader, x, y, squares)
            return
        # Tiles cannot be shrunk so far one by one, so a finer resolution is shrunk, in bands.
        rest = self.shrink // by_tile
        finer = Resolution(self.level, by_tile, self.downsample / rest)
        rows = max(1, _BAND_PIXELS // (canvas.shape[1] * rest**2))
        for top in range(0, len(canvas), rows):
            band = canvas[top : top + rows]
            box = Box(x * rest, (y + top) * rest, band.shape[1] * rest, len(band) * rest)
            band[:] = shrunk(finer.read(reader, box), rest)

    def _paste_tiles(self, canvas: Pixels, reader: Reader, x: int, y: int, squares: NDArray[np.int64] | None) -> None:
        width, height, tile_width, tile_height = (size // self.shrink for size in reader.levels[self.level])
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + canvas.shape[1], width), min(y + len(canvas), height)
        # Beyond the image there is glass.
        canvas[: top - y] = canvas[max(bottom - y, 0) :] = 255
        canvas[:, : left - x] = canvas[:, max(right - x, 0) :] = 255
        if left >= right or top >= bottom:
            return
        columns = np.arange(left // tile_width, (right - 1) // tile_width + 1)
        rows = np.arange(top // tile_height, (bottom - 1) // tile_height + 1)
        needed = np.ones((len(rows), len(columns)), bool)
        if squares is not None:
            xs, ys, sides = squares.T
            needed = _touched(rows, tile_height, ys + y, sides) @ _touched(columns, tile_width, xs + x, sides).T
        for i, j in np.argwhere(needed).tolist():
            row, column = int(rows[i]), int(columns[j])
            tile = reader.tile(self.level, column, row, self.shrink)
            tile_x, tile_y = column * tile_width, row * tile_height
            x0, x1 = max(left, tile_x), min(right, tile_x + tile_width)
            y0, y1 = max(top, tile_y), min(bottom, tile_y + tile_height)
            part = 255 if tile is None else tile[y0 - tile_y : y1 - tile_y, x0 - tile_x : x1 - tile_x]
            canvas[y0 - y : y1 - y, x0 - x : x1 - x] = part


def _touched(
    tiles: NDArray[np.int64], size: int, starts: NDArray[np.int64], lengths: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Along one axis, tell which tiles (rows) each span (columns) overlaps."""
    edges = tiles[:, None] * size
    return (edges < starts + lengths) & (edges + size > starts)


def _downsample_of(reader: Reader | Pyramid, level: int) -> float:
    """It is whole where it is meant to be: a level's size is rounded, so the ratio of sizes is slightly off."""
    finest, this = reader.levels[0], reader.levels[level]
    ratio = (finest.width / this.width + finest.height / this.height) / 2
    whole = round(ratio)
    exact = max(abs(finest.width / whole - this.width), abs(finest.height / whole - this.height)) <= 1
    return whole if exact else ratio
