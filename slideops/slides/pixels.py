"""Pixels are read on demand, for pictures and for methods that learn from them. These functions run in a reader."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from .readers.base import Box, Pixels
from .readers.opening import open_reader
from .resolution import Resolution


@dataclass(frozen=True)
class Picture:
    pixels: Pixels
    box: Box  # the part of level 0 that it shows

    def locate(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Turn x, y at level 0 into x, y in the picture."""
        return np.asarray((points - self.box[:2]) * np.divide(self.pixels.shape[1::-1], self.box[2:]))


def read_picture(path: Path, longest_side: int) -> Picture:
    """Read the scanned area, scaled down to fit. The slide's label and macro image are never read."""
    reader = open_reader(path)
    downsample = max(1.0, max(reader.bounds[2:]) / longest_side)
    resolution = Resolution.nearest(reader, downsample)
    box = resolution.cover(reader.bounds)
    size = [max(1, round(side / downsample)) for side in reader.bounds[2:]]
    pixels = cv2.resize(resolution.read(reader, box), size, interpolation=cv2.INTER_AREA)
    return Picture(cast(Pixels, pixels), Box(*(round(value * resolution.downsample) for value in box)))


def read_squares(path: Path, centres: NDArray[np.float64], side: float, px: int, angle: float = 0.0) -> Pixels:
    """Read squares of `side` level-0 pixels, turned by `angle` degrees about their centres and resampled to `px`."""
    reader = open_reader(path)
    resolution = Resolution.nearest(reader, side / px * 1.02)
    scale = side / resolution.downsample / px
    cos, sin = scale * math.cos(math.radians(angle)), scale * math.sin(math.radians(angle))
    turn = np.array([[cos, -sin], [sin, cos]])
    reach = px * (abs(cos) + abs(sin)) / 2
    squares = np.empty((len(centres), px, px, 3), np.uint8)
    for square, centre in zip(squares, centres / resolution.downsample, strict=True):
        corner, far = np.floor(centre - reach + 1e-6), np.ceil(centre + reach - 1e-6)
        around = resolution.read(reader, Box(*map(int, corner), *map(int, far - corner)))
        shift = centre - corner - 0.5 - turn @ np.full(2, (px - 1) / 2)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(around, np.column_stack([turn, shift]), (px, px), square, flags, cv2.BORDER_REPLICATE)
    return squares


def read_box(path: Path, box: Box, width: int, height: int) -> Pixels:
    """Read a box of level 0, stretched to this size."""
    reader = open_reader(path)
    resolution = Resolution.nearest(reader, math.sqrt(box.width * box.height / (width * height)))
    pixels = resolution.read(reader, resolution.cover(box))
    for size in [(width, len(pixels)), (width, height)]:  # one side may shrink while the other grows
        grows = size[0] * size[1] > pixels.shape[0] * pixels.shape[1]
        pixels = cast(Pixels, cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC if grows else cv2.INTER_AREA))
    return pixels


def png_of(pixels: NDArray[Any]) -> bytes:
    """They are grey, or in OpenCV's order of blue, green, red and perhaps alpha."""
    return cv2.imencode(".png", pixels)[1].tobytes()
