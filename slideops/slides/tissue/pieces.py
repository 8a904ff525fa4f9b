"""Each piece that was found must show that it is tissue, by its grain or else by its colour."""

import numpy as np
from numpy.typing import NDArray

from .ink import HALO
from .masks import Mask, components, erode, grow, radius_of

_APART_UM = 120  # what lies closer is one piece
_SPECK_PIXELS = 40
_CORE = 5  # pixels to either side; lettering and scale bars have no grain that is as wide
_LEAST_CORE = 16  # pixels
_SAME_STAIN = 0.97  # cosine between two optical densities
_SPARSEST_SAMPLE = 7  # one pixel in so many
_CAPTION_PIXELS, _CAPTION_UM = 20, 160  # its greatest height; a needle's core is wider


def sift(
    found: Mask, grain: Mask, ink: Mask, mpp: float, overview: NDArray[np.uint8], glass: NDArray[np.float64]
) -> Mask:
    """Drop dust, overlays and what is left of pen strokes."""
    count, labels = components(grow(found, radius_of(_APART_UM, mpp, 2, 12)))
    every = np.flatnonzero(found)
    step = min(_SPARSEST_SAMPLE, 1 + len(every) // 2000)
    places = every[::step]
    piece = labels.ravel()[places].astype(np.intp)

    def area(mask: Mask) -> NDArray[np.intp]:
        return step * np.bincount(piece[mask.take(places)], minlength=count)

    sampled = np.log(glass / overview.reshape(-1, 3).take(places, axis=0).clip(4))
    density = np.stack([np.bincount(piece, channel, count) for channel in sampled.T], axis=1)
    hue = density / np.linalg.norm(density, axis=1, keepdims=True).clip(1e-6)

    whole, beside_ink = area(found), area(grow(ink, HALO))
    sizes = whole - beside_ink
    faded_ink = (beside_ink > 0) & (area(grain) < whole / 20)
    believed = (area(erode(grain & found, _CORE)) > np.maximum(whole / 100, _LEAST_CORE)) | (
        _pink_or_purple(hue, area(erode(found, _CORE)) > 0) & ~faded_ink
    )
    short, long = _extents(np.unravel_index(places, found.shape), piece, count)
    # A scale bar or a line of text is long and low, and lies square to the frame.
    believed &= (short >= min(_CAPTION_PIXELS, _CAPTION_UM / mpp, min(found.shape) / 5)) | (long <= 2.5 * short)
    speck = min(_SPECK_PIXELS, found.size / 150)
    if (sure := believed & (sizes >= 3 * speck)).any():  # beside tissue a crumb is tissue; on an empty slide it is dirt
        stain = density[sure].sum(axis=0)
        believed |= (hue @ stain > _SAME_STAIN * np.linalg.norm(stain)) & ~faded_ink
        kept = believed & (sizes >= speck)
        found = found.copy()
        np.put(found, every[~kept.take(labels.take(every))], False)
        return found
    return np.zeros_like(found)


def _extents(axes: tuple[NDArray[np.intp], ...], piece: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Return the shorter and the longer side of each piece's box."""
    first, last = np.full((2, count), np.iinfo(np.int32).max), np.zeros((2, count), np.intp)
    for axis, along in enumerate(axes):
        np.minimum.at(first[axis], piece, along)
        np.maximum.at(last[axis], piece, along)
    sides: NDArray[np.intp] = last - first
    return np.sort(sides, axis=0)


def _pink_or_purple(hue: NDArray[np.float64], thick: Mask) -> Mask:
    """Haematoxylin and eosin take mostly green. Thin lines that take no blue at all were drawn, in blue or magenta."""
    red, green, blue = hue.T
    return np.asarray((red < 1.3 * green) & (blue < 0.8 * green) & (thick | (blue > 0.1 * green)))
