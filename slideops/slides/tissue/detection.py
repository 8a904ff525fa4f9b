"""Detection tells which pixels of a slide's overview are tissue.

The first witness is grain, which every stain has. The second is colour, which finds what is too thin, faint or blurred
to show grain. Pen and black surrounds are taken away, and each piece that remains is judged as a whole.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .ink import HALO, REACH, find_ink
from .masks import Mask, Part, by_blocks, close, grow, radius_of
from .optical_density import OpticalDensity, glass_colour, measure, smoothed
from .pieces import sift
from .surround import find_surround
from .texture import find_grain

OVERVIEW_MPP = 8
SMALLEST_SIDE, LARGEST_SIDE = 136, 4096
GAP_UM, FAT_CELL_UM = 40, 120
_STRAND = 40  # pixels from grain, over which a thin strand of an unknown stain is followed


@dataclass(frozen=True)
class Tissue:
    mask: Mask
    ink: Mask
    glass: NDArray[np.float64]  # its colour


def overview_shrink(width: int, height: int, mpp: float) -> int:
    """Return the power of two by which level 0 is box-averaged to make the overview."""
    side = math.sqrt(width * height)
    longest = max(width, height)
    wanted = min(round(math.log2(OVERVIEW_MPP / mpp)), math.floor(math.log2(side / SMALLEST_SIDE)))
    return 1 << max(0, wanted, math.ceil(math.log2(longest / LARGEST_SIDE)))


def find_tissue(overview: NDArray[np.uint8], mpp: float) -> Tissue:
    """Find tissue and pen in an RGB overview of `mpp` µm per pixel. Raise SlideError unless it is brightfield."""
    smooth, flat = smoothed(overview)
    glass = glass_colour(overview, smooth, flat)
    grain = find_grain(overview, glass)
    if (surround := find_surround(overview, grain)).any():
        smooth[surround] = glass
        grain &= ~surround
    stained, dense, dark, ink = _classify(smooth, flat, grain, glass)
    if np.count_nonzero(grain & stained) < np.count_nonzero(grain) / 2:  # colour is no witness to this stain
        stained |= dark & ~flat & grow(grain, _STRAND) & ~grow(surround, HALO)
    found = sift((grain | stained) & ~ink, grain, ink, mpp, smooth, glass)
    # Fat is all but empty: only faint walls, a fat cell apart, show where it is.
    walls = found & ~grow(dense, 5)
    mask = close(found, radius_of(GAP_UM, mpp, 2, 16)) | close(walls, radius_of(FAT_CELL_UM, mpp, 7, 32))
    return Tissue(mask & ~ink & ~surround, ink, glass)


def _classify(smooth: NDArray[np.uint8], flat: Mask, grain: Mask, glass: NDArray[np.float64]) -> Mask:
    """Find stained, densely stained, dark and inked pixels."""

    def classes(part: Part) -> Mask:
        density = measure(smooth[part], flat[part], glass)
        dark = density.neutral + density.colour > 0.15
        return np.stack([_stained(density), density.colour > 0.25, dark, find_ink(density, grain[part])])

    return by_blocks(classes, (4, *flat.shape), REACH + HALO + 8)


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
