"""Every format offers a pyramid of levels, each a raster of RGB tiles."""

from typing import NamedTuple, Protocol, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import SlideError

Pixels = NDArray[np.uint8]  # height, width, RGB

LONGEST_SIDE = 500_000  # px; a whole 25 × 75 mm slide at 0.25 µm/px is 300,000 long
MOST_PIXELS_AT_ONCE = 250_000_000  # in a photo, strip or tile, which can only be decoded whole


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Level(NamedTuple):
    width: int
    height: int
    tile_width: int
    tile_height: int


class Pyramid(NamedTuple):
    """This is a reader's geometry, which is enough to lay a grid."""

    levels: list[Level]
    bounds: Box


class Reader(Protocol):
    mpp: tuple[float, float] | None  # as the file states it

    @property
    def levels(self) -> list[Level]:
        """The finest comes first."""

    @property
    def bounds(self) -> Box:
        """This is the scanned part of level 0."""

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels | None:
        """Return one tile, `shrink` times smaller (1, 2, 4 or 8), or None where the file holds nothing."""


def shrunk(pixels: Pixels, shrink: int) -> Pixels:
    """Average over boxes. A remainder of rows or columns is dropped."""
    height, width = pixels.shape[0] // shrink, pixels.shape[1] // shrink
    if shrink == 1 or not height or not width:
        return pixels[:height, :width]
    whole = pixels[: height * shrink, : width * shrink]
    return cast(Pixels, cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA))


def as_rgb(samples: NDArray[np.generic]) -> Pixels:
    """In every format, 16 bits keep their upper 8, grey is repeated, and transparency is white."""
    if samples.dtype == np.uint16:
        samples = (cast(NDArray[np.uint16], samples) >> 8).astype(np.uint8)
    if samples.dtype != np.uint8:
        raise SlideError(f"it is not a brightfield slide: its pixels are {samples.dtype}, not 8 or 16 bits")
    pixels = cast(Pixels, np.atleast_3d(samples))
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < 255:
            pixels = (255 - ((255 - pixels).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels


def refuse_oversized(width: int, height: int) -> None:
    if max(width, height) > LONGEST_SIDE:
        raise SlideError(f"it is {width:,} × {height:,} px, past the limit of {LONGEST_SIDE:,} px a side")


def refuse_undecodable(width: int, height: int) -> None:
    if width * height > MOST_PIXELS_AT_ONCE:
        raise SlideError(
            f"it stores {width:,} × {height:,} px in one piece, past the limit of {MOST_PIXELS_AT_ONCE:,} px. "
            "Save it as a tiled TIFF"
        )
