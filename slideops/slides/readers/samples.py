"""Stored samples become 8-bit RGB by one rule, whatever the format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import SlideError
from .base import EXPORT, Pixels

Samples = NDArray[Any]  # height, width, and grey or RGB with perhaps one more
Alpha = Literal["straight", "premultiplied", "unused"]

_DEEPEST_CAMERA = 14  # bits, of those that leave part of a 16-bit sample empty


@dataclass(frozen=True)
class Encoding:
    bits: int = 8
    alpha: Alpha = "straight"

    @classmethod
    def of(cls, parts: Sequence[Samples], stated_bits: int = 0, alpha: Alpha = "straight") -> Self:
        """Judge by some parts of an image, since few writers say how much of a sample they use."""
        colours, extras = zip(*map(_split, parts), strict=True)
        if not any(extra.any() for extra in extras) and any(np.ptp(colour) for colour in colours):
            alpha = "unused"  # nobody saves a picture that is transparent all over
        if parts[0].itemsize == 1:
            return cls(8, alpha)
        used = int(max(colour.max() for colour in colours)).bit_length()
        if max(used, 8) <= stated_bits < 16:
            return cls(stated_bits, alpha)
        return cls(max(used, 8) if 0 < used <= _DEEPEST_CAMERA else 16, alpha)

    def rgb(self, samples: Samples) -> Pixels:
        """Deep samples keep their upper 8 bits, grey is repeated, and transparency is white."""
        if samples.dtype.kind != "u" or samples.itemsize > 2:
            raise SlideError(f"its pixels are {samples.dtype.name}, not whole numbers of 8 to 16 bits. {EXPORT}")
        if samples.itemsize == 2:
            samples = np.minimum(samples >> (self.bits - 8), 255).astype(np.uint8)
        pixels, alpha = _split(samples)
        if self.alpha != "unused" and alpha.min(initial=255) < 255:
            if self.alpha == "premultiplied":
                pixels = np.minimum(pixels, alpha) + (255 - alpha)
            else:
                pixels = (255 - ((255 - pixels).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
        return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels


def sharpest_plane(planes: int, parts_of: Callable[[int], Sequence[Samples]]) -> tuple[int, str]:
    """Return the focal plane whose parts have the most fine detail, and a note that says so."""
    if planes == 1:
        return 0, ""

    def detail(part: Samples) -> float:
        smooth = cv2.GaussianBlur(_split(part)[0].mean(axis=2, dtype=np.float32), (0, 0), 1)  # noise is no detail
        return float(np.square(cv2.Laplacian(smooth, cv2.CV_32F)).sum())

    best = max(range(planes), key=lambda plane: sum(map(detail, parts_of(plane))))
    return best, f"focal plane {best + 1} of {planes}, the sharpest, is read"


def _split(samples: Samples) -> tuple[Samples, Samples]:
    samples = np.atleast_3d(samples)
    colours = 1 if samples.shape[2] < 3 else 3
    return samples[..., :colours], samples[..., colours:]
