"""Pixels are written as an Aperio slide."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray

TILE = 256


def write_svs(path: Path, pixels: NDArray[np.uint8], mpp: float, *, quality: int = 80) -> None:
    """Write a pyramid of JPEG tiles, each level a quarter as wide as the last, down to about one tile."""
    with tifffile.TiffWriter(path, byteorder="<") as tiff:
        for level in _pyramid(pixels):
            height, width = level.shape[:2]
            tiff.write(
                _tiles(level, quality),
                shape=level.shape,
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=f"Aperio format, synthetic slide\n{width}x{height} JPEG Q={quality}|MPP = {mpp}",
                software=False,
                metadata=None,
            )


def _pyramid(level: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
    yield level
    while max(level.shape[:2]) > 2 * TILE and min(level.shape[:2]) >= 4:
        for _ in range(2):  # halving averages 2 × 2 pixels, in integers
            half = (level.shape[1] // 2, level.shape[0] // 2)
            level = np.asarray(cv2.resize(level, half, interpolation=cv2.INTER_LINEAR_EXACT), np.uint8)
        yield level


def _tiles(level: NDArray[np.uint8], quality: int) -> Iterator[bytes]:
    height, width = level.shape[:2]
    padded = cv2.copyMakeBorder(level, 0, -height % TILE, 0, -width % TILE, cv2.BORDER_REPLICATE)
    for y in range(0, height, TILE):
        for x in range(0, width, TILE):
            tile = np.ascontiguousarray(padded[y : y + TILE, x : x + TILE])
            yield simplejpeg.encode_jpeg(tile, quality, colorsubsampling="420", fastdct=False)
