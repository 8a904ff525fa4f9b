from pathlib import Path

import numpy as np
import openslide

from .base import Box, Level, Pixels, as_rgb, refuse_oversized, shrunk

_TILE = 512


class ScannerReader:
    """Whatever OpenSlide reads."""

    def __init__(self, path: Path) -> None:
        self._slide = slide = openslide.OpenSlide(path)
        refuse_oversized(*slide.dimensions)
        self.levels = [Level(width, height, _TILE, _TILE) for width, height in slide.level_dimensions]
        across, down = (slide.properties.get(f"openslide.mpp-{axis}") for axis in "xy")
        self.mpp = (float(across), float(down)) if across and down else None
        whole = Box(0, 0, *slide.dimensions)._asdict()
        self.bounds = Box(*(int(slide.properties.get(f"openslide.bounds-{k}", v)) for k, v in whole.items()))

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels:
        step = _TILE * self._slide.level_downsamples[level]
        region = self._slide.read_region((round(column * step), round(row * step)), level, (_TILE, _TILE))
        opaque = region.getchannel("A").getextrema()[0] == 255  # the usual case, and Pillow drops alpha faster
        return shrunk(as_rgb(np.asarray(region.convert("RGB") if opaque else region)), shrink)
