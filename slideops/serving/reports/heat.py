"""Cells and their values become colour on a picture."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...slides.pixels import Picture
from ...slides.readers.base import Pixels

Levels = NDArray[np.uint8]  # 0 is not drawn, and 255 is the hottest cell of a slide that is surely diseased

# Level, then RGBA. Neither haematoxylin nor eosin is yellow or orange, and nuclei show through even the hottest.
_RAMP = np.array([(0, 255, 240, 60, 0), (50, 255, 230, 0, 80), (150, 255, 150, 0, 105), (255, 255, 40, 0, 115)])
FAINTEST = 0.2  # plain yellow, so that even a healthy slide shows where the model looked
_LEAST_MARKED = 0.02  # of the hottest cell
COLOURS = np.column_stack([np.interp(range(256), _RAMP[:, 0], channel) for channel in _RAMP.T[1:]]).astype(np.uint8)


def relative(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return each column as a share of its largest value."""
    finite = np.nan_to_num(values.astype(float)).clip(min=0)
    largest = finite.max(axis=0, initial=0)
    return np.asarray(finite / np.where(largest > 0, largest, 1))


def levels_of(shares: NDArray[np.float64], shades: int = 255) -> Levels:
    return (np.rint(shares * shades) * (255 // shades)).astype(np.uint8)


def hottest(coords: NDArray[np.int64], side: int, values: NDArray[np.float64], count: int) -> list[int]:
    """Choose by relative value, leaving out any cell that is all but cold, or much the same place as a hotter one."""
    left = np.where(values >= _LEAST_MARKED, values, 0)
    x, y = np.ascontiguousarray(coords.T)
    chosen = list[int]()
    while len(chosen) < count and left.any():
        chosen.append(int(left.argmax()))
        column = np.flatnonzero(np.abs(x - x[chosen[-1]]) < 0.8 * side)
        left[column[np.abs(y[column] - y[chosen[-1]]) < 0.8 * side]] = 0
    return chosen


@dataclass(frozen=True)
class Mosaic:
    """The picture is cut along every cell's edges. Each piece has one colour, so a map of few cells is small."""

    widths: NDArray[np.int64]  # of its columns, in the picture's pixels
    heights: NDArray[np.int64]
    levels: Levels  # map, row, column

    @classmethod
    def of(cls, picture: Picture, coords: NDArray[np.int64], side: int, maps: Levels) -> Mosaic:
        """`maps` is cell, map. Where cells overlap or share a pixel, the hottest shows."""
        size = np.array(picture.pixels.shape[1::-1])
        near = np.rint(picture.locate(coords)).astype(np.int64).clip(0, size - 1)
        far = np.rint(picture.locate(coords + side)).astype(np.int64).clip(near + 1, size)
        (widths, left, across), (heights, top, down) = map(_cut, near.T, far.T, size, strict=True)
        levels = np.zeros((maps.shape[1], len(heights) * len(widths)), np.uint8)
        for row, column in np.ndindex(down.max(initial=0), across.max(initial=0)):
            cells = np.flatnonzero((row < down) & (column < across))
            pieces = (top[cells] + row) * len(widths) + left[cells] + column
            for own, values in zip(levels, maps[cells].T, strict=True):
                np.maximum.at(own, pieces, values)
        return cls(widths, heights, levels.reshape(-1, len(heights), len(widths)))

    def over(self, pixels: Pixels) -> Pixels:
        """Draw the first map on the tissue."""
        colours = COLOURS[self.levels[0]].astype(np.uint16)
        tint, alpha = colours[..., :3], colours[..., 3:]
        added, kept = (
            part.astype(np.uint8).repeat(self.widths, axis=1).repeat(self.heights, axis=0)
            for part in (tint * alpha // 255, (255 - alpha).repeat(3, axis=2))
        )
        return np.asarray(cv2.add(cv2.multiply(pixels, kept, scale=1 / 255), added), np.uint8)


def _cut(starts: NDArray[np.int64], ends: NDArray[np.int64], length: int) -> tuple[NDArray[np.int64], ...]:
    """Along one axis, return the pieces' lengths, each cell's first piece, and how many it spans."""
    is_edge = np.zeros(length + 1, bool)
    is_edge[[0, length]] = is_edge[starts] = is_edge[ends] = True
    piece = is_edge.cumsum() - 1
    return np.diff(np.flatnonzero(is_edge)), piece[starts], piece[ends] - piece[starts]
