"""What a slide does to the light that passes through it is measured against its own glass."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import SlideError
from .masks import Mask, grow, square

Plane = NDArray[np.float32]

WHITE = np.full(3, 255.0)
FLAT = 8  # grey levels by which bare glass and pen vary within five pixels


@dataclass(frozen=True)
class OpticalDensity:
    """In optical density, ln(glass / pixel), stain, ink and shadow add up."""

    red: Plane
    green: Plane
    blue: Plane
    neutral: Plane  # what all three channels lose: dust, shadow, black ink
    colour: Plane  # what the darkest channel loses beyond that
    flat: Mask


def measure(smooth: NDArray[np.uint8], flat: Mask, glass: NDArray[np.float64]) -> OpticalDensity:
    tables = np.log(glass[:, None] / np.arange(256).clip(4)).clip(0).astype(np.float32)
    channels = zip(cv2.split(smooth), tables, strict=True)
    red, green, blue = (np.asarray(cv2.LUT(channel, table), np.float32) for channel, table in channels)
    neutral = np.minimum(np.minimum(red, green), blue)
    return OpticalDensity(red, green, blue, neutral, np.maximum(np.maximum(red, green), blue) - neutral, flat)


def glass_colour(overview: NDArray[np.uint8], smooth: NDArray[np.uint8], flat: Mask) -> NDArray[np.float64]:
    """Return the colour of the brightest pixels, as far as glass under a lamp can have it."""
    step = max(1, round(flat.size**0.5 / 80))
    sample = np.s_[::step, ::step]
    _require_brightfield(overview[sample].reshape(-1, 3))
    # Scanners fill what they did not scan with pure white, which says nothing about the glass.
    scanned = ~grow(cv2.inRange(smooth, WHITE - 3, WHITE) > 0, 2)[sample]
    if not scanned.any():
        return WHITE
    pixels = smooth[sample][scanned]
    flat = flat[sample][scanned]
    brightest = np.argsort(pixels[:, 1], kind="stable")[-(len(pixels) // 40 + 1) :]
    tint = np.median(pixels[brightest], axis=0).clip(1)
    red, green, blue = np.log(tint)
    pink = (red + blue) / 2 - green
    if flat[brightest].mean() < 0.5 or pink > 0.075:  # the palest tissue, not glass
        if scanned.mean() < 0.98:
            return WHITE
        tint[1] *= np.exp(max(pink, 0))
    # A lamp can be dim and very yellow, but a strong blue, green or red is ink.
    is_lamp = tint.max() > 70 and max(green, blue) - red < 0.5 and red - green < 0.4 and red - blue < 1
    return tint if is_lamp else WHITE


def smoothed(pixels: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Mask]:
    """Return the pixels with less noise, and where they are flat."""
    smooth = np.asarray(cv2.GaussianBlur(pixels, (3, 3), 0), np.uint8)
    spread = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, square(2))
    return smooth, cv2.inRange(spread, np.zeros(3), np.full(3, float(FLAT))) > 0


def _require_brightfield(pixels: NDArray[np.uint8]) -> None:
    high, low = np.maximum.reduce(pixels.T.copy()), np.minimum.reduce(pixels.T.copy())
    black = np.mean(high < 40)
    lamp_lit = np.mean((high > 100) & (low > 50))  # a black border leaves the rest of a photo lit
    colourless = np.mean(high - low > 2) < 0.01
    one_colour = np.median(pixels.max(axis=0)) < 5  # a single channel, shown in red, green or blue
    if (black > 0.3 and lamp_lit <= (1 - black) / 4) or (black > 0.5 and colourless) or one_colour:
        raise SlideError(
            "not a brightfield slide: it is mostly black or of one pure colour, "
            "like a fluorescence image or a label mask. Use a brightfield scan or photo"
        )
