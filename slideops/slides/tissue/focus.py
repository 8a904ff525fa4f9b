"""Sharpness says how well a slide is focused."""

import math
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..pixels import read_squares
from ..readers.base import Box
from .overview import Overview

_SAMPLES = 5
_PX = 224
_MPP = 0.5


def sharpness(cell: NDArray[np.uint8]) -> float:
    """Return contrast within nuclei over contrast between them, for RGB tissue at about 0.5 µm/px.

    Stain strength cancels in the ratio. The finest detail is left out, as it is mostly sensor and JPEG noise.
    """
    grey = cv2.cvtColor(cell, cv2.COLOR_RGB2GRAY).astype(np.float32)

    def contrast(finest: float, coarsest: float) -> float:
        return float(np.std(cv2.GaussianBlur(grey, (0, 0), finest) - cv2.GaussianBlur(grey, (0, 0), coarsest)))

    return contrast(1, 1.5) / max(contrast(3, 4), 0.01)


def slide_sharpness(path: Path, mpp: float, overview: Overview, bounds: Box) -> float:
    """Return the median over a few squares that lie as far inside the tissue as any."""
    side = min(_PX * _MPP / mpp, bounds.width, bounds.height)
    step = max(1, math.ceil(side / overview.resolution.downsample))
    rows, columns = (max(1, length // step) for length in overview.mask.shape)
    whole_squares = overview.mask[: rows * step, : columns * step].view(np.uint8) * np.uint8(255)
    share = cv2.resize(whole_squares, (columns, rows), interpolation=cv2.INTER_AREA)
    places = np.argwhere(share >= 0.8 * share.max())[:, ::-1]
    places = places[np.unique(np.linspace(0, len(places) - 1, _SAMPLES + 2).astype(int)[1:-1])]
    centres = places * step * overview.resolution.downsample + side / 2 + bounds[:2]
    squares = read_squares(path, centres, side, max(1, round(side * mpp / _MPP)))
    return float(np.median([sharpness(square) for square in squares]))
