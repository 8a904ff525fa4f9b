"""Masks are grown, shrunk and measured with squares, which cost little at any size."""

from collections.abc import Callable
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Part = tuple[slice, slice]

_BLOCK = 512


def by_blocks(find: Callable[[Part], Mask], shape: tuple[int, ...], margin: int) -> Mask:
    """Make masks a block at a time, so that the work stays in the cache. `find` looks no further than `margin`."""
    masks = np.empty(shape, np.bool_)
    for top, left in product(range(0, shape[-2], _BLOCK), range(0, shape[-1], _BLOCK)):
        above, before = min(top, margin), min(left, margin)
        found = find(np.s_[top - above : top + _BLOCK + margin, left - before : left + _BLOCK + margin])
        masks[..., top : top + _BLOCK, left : left + _BLOCK] = found[..., above:, before:][..., :_BLOCK, :_BLOCK]
    return masks


def square(radius: int) -> NDArray[np.uint8]:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def grow(mask: Mask, radius: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), square(radius)).view(np.bool_)


def erode(mask: Mask, radius: int) -> Mask:
    return cv2.erode(mask.view(np.uint8), square(radius)).view(np.bool_)


def close(mask: Mask, radius: int) -> Mask:
    padded = np.pad(mask, radius)  # or the glass between tissue and the frame would be filled too
    return erode(grow(padded, radius), radius)[radius:-radius, radius:-radius]


def components(mask: Mask) -> tuple[int, NDArray[np.int32]]:
    """Return how many labels there are, counting 0 for the background, and each pixel's."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    return count, np.asarray(labels, np.int32)


def radius_of(width_um: float, mpp: float, least: int, most: int) -> int:
    return min(max(round(width_um / 2 / mpp), least), most)


def share(mask: Mask, radius: int) -> NDArray[np.uint8]:
    """Return how much of the square around each pixel is in the mask, from 0 to 255."""
    return np.asarray(cv2.blur(mask.view(np.uint8) * np.uint8(255), square(radius).shape), np.uint8)
