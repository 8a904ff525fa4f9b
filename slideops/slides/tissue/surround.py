"""The black around an eyepiece's field, or in tiles that a scanner skipped, is neither tissue nor pen."""

import cv2
import numpy as np
from numpy.typing import NDArray

from .masks import Mask, components, erode, grow

_DARK, _BLACK, _NO_LIGHT = 60, 45, 3  # grey levels


def find_surround(overview: NDArray[np.uint8], grain: Mask) -> Mask:
    """Find smooth dark areas that hold a corner of the image, or that have no light at all and lie in glass."""
    dark = _at_most(overview, _DARK)
    solid = erode(dark & ~grain, 1)
    corners = np.ix_([0, -1], [0, -1])
    black_corners = solid[corners] & _at_most(overview[corners], _BLACK)
    unlit = solid & _at_most(overview, _NO_LIGHT)
    if not (black_corners.any() or unlit.any()):
        return unlit
    count, labels = components(solid)

    def area(mask: Mask) -> NDArray[np.intp]:
        return np.bincount(labels[solid & mask], minlength=count)

    outline = ~erode(solid, 1)
    chosen = (area(unlit) > area(solid) / 2) & (area(outline & grow(grain, 4)) < area(outline) / 2)
    chosen[labels[corners][black_corners]] = True
    return grow(chosen.take(labels), 4) & dark


def _at_most(pixels: NDArray[np.uint8], level: float) -> Mask:
    return cv2.inRange(pixels, np.zeros(3), np.full(3, level, float)) > 0
