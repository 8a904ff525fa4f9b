"""Which pixels of a slide's overview are tissue."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import SlideError


@dataclass(frozen=True)
class Tissue:
    mask: NDArray[np.bool_]
    ink: NDArray[np.bool_]


def overview_shrink(width: int, height: int, mpp: float) -> int:
    """The power of two by which level 0 is box-averaged to make the overview."""
    wanted = min(8 / mpp * math.sqrt(2), max(width, height) / 96)
    return 1 << max(0, math.floor(math.log2(wanted)), math.ceil(math.log2(max(width, height) / 4096)))


def find_tissue(overview: NDArray[np.uint8], mpp: float) -> Tissue:
    brightest = overview.max(axis=2)
    if (brightest < 40).mean() > 0.9:
        raise SlideError("not a brightfield slide: it is nearly black, like fluorescence or a label mask")
    red, green, _ = np.moveaxis(overview.astype(np.int16), 2, 0)
    ink = (brightest < 40) | (green > red + 15)
    return Tissue((green < 220) & ~ink, ink)
