"""Every format offers a pyramid of levels, each a raster of RGB tiles."""

import math
from itertools import product
from typing import NamedTuple, Protocol, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import SlideError

Pixels = NDArray[np.uint8]  # height, width, RGB

LONGEST_SIDE = 500_000  # px; a whole 25 × 75 mm slide at 0.25 µm/px is 300,000 long
MOST_PIXELS_AT_ONCE = 250_000_000  # in a photo, strip or tile, which can only be decoded whole

EXPORT = "Export it as an 8-bit RGB OME-TIFF, from QuPath or the scanner's software"
COPY_AGAIN = "Copy it again from where it came, or scan it again"
CUT_SHORT = "it is cut short, as a file is while it is being copied"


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
    note: str  # on what was chosen from a file that holds more than one image

    @property
    def orientation(self) -> int:
        """This is the EXIF code by which the stored image was turned upright, or 1."""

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


def spread(level: Level) -> list[tuple[int, int]]:
    """Return the columns and rows of up to 16 tiles from all over a level."""
    counts = math.ceil(level.width / level.tile_width), math.ceil(level.height / level.tile_height)
    columns, rows = (sorted({count * eighth // 8 for eighth in (1, 3, 5, 7)}) for count in counts)
    return list(product(columns, rows))


def channels_error(count: int) -> SlideError:
    return SlideError(
        f"it is not a brightfield slide: it holds {count} channels that are not red, green and blue. "
        "Use a brightfield scan, saved as RGB"
    )


def separate_images_error(count: int) -> SlideError:
    return SlideError(f"it holds {count} separate images. Export each as a file of its own")


def missing_extra(kind: str, library: str, export_as: str) -> SlideError:
    return SlideError(f"it is {kind}. Run `pip install {library}` to read it, or export it as {export_as}")


def refuse_oversized(width: int, height: int) -> None:
    if max(width, height) > LONGEST_SIDE:
        raise SlideError(f"it is {width:,} × {height:,} px, past the limit of {LONGEST_SIDE:,} px a side")


def refuse_undecodable(width: int, height: int) -> None:
    if width * height > MOST_PIXELS_AT_ONCE:
        raise SlideError(
            f"it stores {width:,} × {height:,} px in one piece, past the limit of {MOST_PIXELS_AT_ONCE:,} px. "
            "Save it as a tiled TIFF"
        )
