"""Pen has no grain, and a colour that haematoxylin and eosin lack. The same colour with grain is another stain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .masks import Mask, erode, grow
from .optical_density import OpticalDensity

REACH = 24  # pixels from its densest spots over which a stroke is followed
HALO = 5  # pixels over which it fades out: pen lies on the coverslip, out of focus
_LEAST_SMOOTH = 0.35  # of all that has a pen's colour
_BROAD = 7  # pixels to either side


class _Pen(NamedTuple):
    certain: Mask
    likely: Mask
    faint: Mask
    narrowest: int = 1  # pixels to either side; single nuclei and red cells can have any colour


def find_ink(density: OpticalDensity, grain: Mask) -> Mask:
    ink = np.zeros_like(grain)
    # Most of a slide has no pen, and no stroke is narrow enough to pass between these pixels.
    sparse = OpticalDensity(*(plane[::3, ::3].copy() for plane in vars(density).values()))
    if any((pen.certain & ~grain[::3, ::3]).any() for pen in _pens(sparse)):
        for pen in _pens(density):
            ink |= _strokes(pen, grain)
    return grow(ink, 1)


def _pens(density: OpticalDensity) -> Iterator[_Pen]:
    red, green, blue = density.red, density.green, density.blue
    neutral = density.neutral
    colour = density.colour
    flat = density.flat
    cold, warm, cyan = red - blue, blue - red, red - green

    # Haematoxylin and eosin both absorb green, and this lets it through.
    greenish = (cyan > 0.04) & (cyan > 0.55 * cold)
    clearly_green = greenish & (cyan > 0.12)
    yield _Pen(clearly_green, clearly_green, greenish, narrowest=0)

    # Haematoxylin is blue too, but duller, and grainy where it is dense.
    bluish = (cold > 0.04) & (red > 0.85 * green)
    pen_blue = (cold > 1) | ((cyan > 0) & ((cold > 0.8) | (flat & (cold > 0.4))))
    yield _Pen(bluish & pen_blue, bluish & (cold > 0.5), bluish)

    # Eosin and blood let more blue than green through, and DAB absorbs red.
    reddish = (warm > 0.04) & (blue > 0.66 * green) & (red < 0.4 * green)
    pure_red = ((blue > 0.85 * green) & (warm > 1.4)) | ((blue > 0.75 * green) & (warm > 1.8))
    pen_red = (red < 0.3 * green) & (pure_red | (flat & (warm > 0.3)))
    yield _Pen(reddish & pen_red, reddish & (warm > 0.25), reddish)

    greyish = (neutral > 0.2) & (colour < 0.65 * neutral)
    pen_black = ((neutral > 1.15) & (colour < 0.5 * neutral)) | (flat & (neutral > 0.9) & (colour < 0.2))
    yield _Pen(pen_black, greyish & (neutral > 0.7), greyish)

    # Violet and pink pens have the hue of tissue, and are far more vivid.
    vivid = flat & (colour > 1.4) & (blue < 0.45 * green)
    yield _Pen(vivid, vivid, colour > 1, narrowest=3)


def _strokes(pen: _Pen, grain: Mask) -> Mask:
    """Find solid patches of a pen's colour that are largely smooth, with the thinner ink of that hue around them."""
    solid = erode(pen.certain, pen.narrowest)
    seeds = solid & ~grain
    if np.count_nonzero(seeds) < _LEAST_SMOOTH * np.count_nonzero(solid):
        seeds = erode(seeds, _BROAD)  # it is the colour of a stain, whose smooth spots are few and small
    if not seeds.any():
        return seeds
    body = grow(seeds, REACH) & (solid | erode(pen.likely, 1))
    return grow(body, HALO) & (pen.faint | pen.certain)
