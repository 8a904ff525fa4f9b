"""Detection tells which pixels of a slide's overview are tissue."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from .ink import HALO, REACH, find_ink
from .optical_density import Mask, OpticalDensity, erode, glass_colour, grow, measure

OVERVIEW_MPP = 8
SMALLEST_SIDE, LARGEST_SIDE = 136, 4096
GAP_UM, FAT_CELL_UM = 40, 120
SPECK_PIXELS = 40
BLOCK = 512
MARGIN = REACH + HALO + 8


@dataclass(frozen=True)
class Tissue:
    mask: Mask
    ink: Mask


def overview_shrink(width: int, height: int, mpp: float) -> int:
    """Return the power of two by which level 0 is box-averaged to make the overview."""
    side = math.sqrt(width * height)
    longest = max(width, height)
    wanted = min(round(math.log2(OVERVIEW_MPP / mpp)), math.floor(math.log2(side / SMALLEST_SIDE)))
    return 1 << max(0, wanted, math.ceil(math.log2(longest / LARGEST_SIDE)))


def find_tissue(overview: NDArray[np.uint8], mpp: float) -> Tissue:
    """Find tissue and pen in an RGB overview of `mpp` µm per pixel. Raise SlideError unless it is brightfield."""
    glass = glass_colour(overview)
    stained, dense, ink = _classify(overview, glass)
    found = _without_specks(stained, ink, mpp)
    if not found.any() and cv2.norm(overview[..., 0], overview[..., 1], cv2.NORM_INF) <= 4:
        grainy = _grainy(overview, glass[1])
        ink &= ~grainy  # in a grey photo, dense tissue is as black as pen
        found = _without_specks(grainy, ink, mpp)
    # Fat is all but empty: only faint walls, a fat cell apart, show where it is.
    walls = found & ~grow(dense, 5)
    mask = _close(found, _radius(GAP_UM, mpp, 2, 16)) | _close(walls, _radius(FAT_CELL_UM, mpp, 7, 32))
    return Tissue(mask & ~ink, ink)


def _classify(overview: NDArray[np.uint8], glass: NDArray[np.float64]) -> Mask:
    """Find stained, densely stained and inked pixels, a block at a time so that the densities stay small."""
    height, width = overview.shape[:2]
    classes = np.empty((3, height, width), np.bool_)
    for top, left in product(range(0, height, BLOCK), range(0, width, BLOCK)):
        above, before = min(top, MARGIN), min(left, MARGIN)
        padded = overview[top - above : top + BLOCK + MARGIN, left - before : left + BLOCK + MARGIN]
        density = measure(padded, glass)
        block = np.stack([_stained(density), density.colour > 0.25, find_ink(density)])[:, above:, before:]
        classes[:, top : top + BLOCK, left : left + BLOCK] = block[:, :BLOCK, :BLOCK]
    return classes


def _stained(density: OpticalDensity) -> Mask:
    """Find what is coloured like haematoxylin, eosin, DAB or a mix of them. Dust, bubbles and shadows are grey."""
    absorbs_green = density.green - np.minimum(density.red, density.blue) > 0.35 * density.colour
    colour = density.colour
    shade = density.neutral
    clear = colour > 0.05 + 0.35 * shade
    pink = density.green - (density.red + density.blue) / 2
    # Faint colour counts only where it is uneven: the tint of glass drifts too, but smoothly.
    faint = ((colour > 0.025 + 0.6 * shade) | (pink > 0.015 + 0.2 * shade)) & ~density.flat
    # A lens gives coloured fringes to the dark edge of a bubble or a coverslip.
    fringe = grow((shade > 0.2) & (colour < 0.2 * shade), 3)
    return absorbs_green & (clear | faint) & ~fringe


def _grainy(overview: NDArray[np.uint8], glass: float) -> Mask:
    """Tissue without colour is darker than glass and uneven all over, as an edge or a speck is not."""
    grey = cv2.GaussianBlur(overview[..., 1], (3, 3), 0)
    dark = grey < 0.92 * glass
    uneven = dark & (cv2.absdiff(grey, cv2.medianBlur(grey, 7)) > 2)
    grainy = cv2.blur(uneven.view(np.uint8) * 255, (11, 11)) > 50
    return grow(erode(grainy, 12), 20) & dark


def _without_specks(found: Mask, ink: Mask, mpp: float) -> Mask:
    """Drop coloured dust and the last fringes of a pen stroke, which are small and stand alone."""
    found = found & ~ink
    count, labels = cv2.connectedComponents(grow(found, _radius(FAT_CELL_UM, mpp, 2, 12)).view(np.uint8))
    sizes = np.bincount(labels[found & ~grow(ink, HALO)], minlength=count)
    speck = min(SPECK_PIXELS, found.size / 150)
    if sizes.max() < 3 * speck:  # beside real tissue a crumb is tissue; on an empty slide it is dirt
        return np.zeros_like(found)
    found[found] = (sizes >= speck)[labels[found].astype(np.intp)]
    return found


def _radius(width_um: float, mpp: float, least: int, most: int) -> int:
    return min(max(round(width_um / 2 / mpp), least), most)


def _close(mask: Mask, radius: int) -> Mask:
    padded = np.pad(mask, radius)  # or the glass between tissue and the frame would be filled too
    return erode(grow(padded, radius), radius)[radius:-radius, radius:-radius]
