"""Tissue has grain at the scale of its nuclei, whatever its stain. Glass, pen, bubbles and shadows have none."""

import cv2
import numpy as np
from numpy.typing import NDArray

from .masks import Mask, by_blocks, grow, share, square

_DIMMED = 10  # grey levels below glass
_LEAST_NOISE, _MOST_NOISE = 2, 6  # grey levels
_OF_DEPTH = 0.012  # pen takes much light, and mutes the grain beneath it
_OF_RANGE = 0.155  # a sharp edge or a line leaves a little detail too
_UNEVEN = 0.1  # of the pixels beside one that has grain
_WIDE = 6  # pixels to either side; what is narrower is a line or a speck
_FULL = 0.85  # of such a square
_STRAND = 8  # pixels over which narrower grain is followed from there


def find_grain(overview: NDArray[np.uint8], glass: NDArray[np.float64]) -> Mask:
    """Find what is darker than glass and uneven all over. A pixel counts by the channel in which it is darkest."""
    tables = (255 - np.arange(256) * 255 / glass[:, None]).clip(0).round().astype(np.uint8)
    return by_blocks(lambda part: _grain(overview[part], tables), overview.shape[:2], _WIDE + _STRAND + 4)


def _grain(pixels: NDArray[np.uint8], tables: NDArray[np.uint8]) -> Mask:
    red, green, blue = map(cv2.LUT, cv2.split(pixels), tables, strict=True)
    lost = cv2.max(cv2.max(red, green), blue)
    # A median follows edges and slopes, and so leaves only what is finer than they are.
    usual = cv2.medianBlur(lost, 5)
    dimmed = usual > _DIMMED
    if np.count_nonzero(dimmed) < _FULL * square(_WIDE).size:
        return np.zeros_like(dimmed)
    detail = cv2.absdiff(lost, usual)
    on_glass = detail[::4, ::4][~dimmed[::4, ::4]]
    noise = np.clip(3 * np.median(on_glass), _LEAST_NOISE, _MOST_NOISE) if on_glass.size else _LEAST_NOISE
    local_range = cv2.morphologyEx(lost, cv2.MORPH_GRADIENT, square(2))
    uneven = detail > cv2.addWeighted(usual, _OF_DEPTH, local_range, _OF_RANGE, float(noise))
    grainy = dimmed & (share(uneven, 2) > _UNEVEN * 255)
    core = share(grainy, _WIDE) > _FULL * 255
    return grow(core, _STRAND) & grow(grainy, 1) & dimmed
