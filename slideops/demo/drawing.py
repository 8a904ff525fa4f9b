"""Shapes and noise are drawn in integer arithmetic, which gives the same pixels on every CPU."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Pixels = NDArray[Any]
Ints = NDArray[np.int64]
Random = np.random.RandomState  # NumPy freezes this generator's streams, but not Generator's

ONE = 1024
SINE = np.array([round(ONE * math.sin(math.radians(degrees))) for degrees in range(360)])


def direction(degrees: ArrayLike) -> Ints:
    """Return vectors (x, y) of length ONE."""
    angles: Ints = np.asarray(degrees)
    return np.stack([SINE[(angles + 90) % 360], SINE[angles % 360]], axis=-1)


def blob(rng: Random, centre: ArrayLike, radii: ArrayLike, wobble: int, corners: int = 90) -> Ints:
    """Return the corners of an ellipse whose radius wanders by about `wobble` percent."""
    degrees = np.arange(corners) * 360 // corners
    k = np.array([2, 3, 4, 5, 7, 11])
    waves = (SINE[(k * degrees[:, None] + rng.randint(0, 360, len(k))) % 360] * wobble // k).sum(axis=1)
    outline: Ints = direction(degrees) * np.asarray(radii) * (100 * ONE + waves)[:, None] // (100 * ONE**2)
    return outline + np.asarray(centre, np.int64)


def scatter(rng: Random, size: ArrayLike, spacing: tuple[int, int]) -> Ints:
    """Return points on a jittered brick pattern: irregular, but never in clumps."""
    columns, rows = np.asarray(size) // spacing + 1
    y, x = np.divmod(np.arange(rows * columns), columns)
    jitter = rng.randint(0, 70, (len(x), 2)) * spacing // 100
    points: Ints = np.stack([x * spacing[0] + y % 2 * spacing[0] // 2, y * spacing[1]], axis=1) + jitter
    return points


def fill(image: Pixels, outline: Ints, colour: tuple[int, ...]) -> None:
    cv2.fillPoly(image, [outline.astype(np.int32)], colour)


def ovals(
    image: Pixels,
    rng: Random,
    at: Ints,
    radii: ArrayLike,
    colour: ArrayLike,
    degrees: ArrayLike | None = None,
) -> None:
    """Draw an oval at each point, each of its own size and shade, along `degrees` or turned at random."""
    count = len(at)
    turn = rng.randint(0, 360, count) if degrees is None else np.add(degrees, rng.randint(-12, 13, count))
    sizes = np.asarray(radii) * rng.randint(12, 21, (count, 2))  # in sixteenths of a pixel
    local = direction(np.arange(0, 360, 30)) * sizes[:, None]
    rim = local[..., :1] * direction(turn)[:, None] + local[..., 1:] * direction(turn + 90)[:, None]
    outlines = (16 * at[:, None] + rim // ONE**2).astype(np.int32)
    base = np.asarray(colour)
    shades = np.clip(base + (255 - base) * rng.randint(-14, 15, (count, 1)) // 100, 0, 255)
    for outline, shade in zip(outlines, shades.tolist(), strict=True):
        cv2.fillConvexPoly(image, outline, shade, cv2.LINE_8, 4)


def noise(rng: Random, width: int, height: int, grain: tuple[int, int]) -> Pixels:
    """Return values from 0 to 255 that change smoothly over `grain` pixels."""
    coarse = rng.randint(0, 256, (height // grain[1] + 2, width // grain[0] + 2), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR_EXACT)


def ramp(values: Pixels, low: ArrayLike, high: ArrayLike) -> Pixels:
    """Colour 0 to 255 with the shades between two colours."""
    span: Ints = np.asarray(high) - np.asarray(low)
    shades: Ints = np.asarray(low) + span * np.arange(256)[:, None] // 255
    return np.take(shades.astype(np.uint8), values, axis=0)
