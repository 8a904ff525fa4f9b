from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...errors import SlideError
from .base import Box, Level, Pixels, as_rgb, refuse_oversized, refuse_undecodable, shrunk

Image.MAX_IMAGE_PIXELS = None  # our own limit applies, with a message that says what to do

_TILE = 1024
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "JPEG2000")


class PhotoReader:
    """A photo is decoded whole, and turned as its EXIF says. Its dpi is never a scale."""

    mpp: tuple[float, float] | None = None

    def __init__(self, path: Path) -> None:
        try:
            self._stored = Image.open(path, formats=_FORMATS)
        except UnidentifiedImageError:
            raise SlideError("it is not a slide or image of any known format") from None
        refuse_oversized(*self._stored.size)
        refuse_undecodable(*self._stored.size)
        self._last: dict[tuple[int, int], Pixels] = {}  # most photos are one tile, which is asked for many times

    @property
    def levels(self) -> list[Level]:
        return [Level(*self._image.size, _TILE, _TILE)]

    @property
    def bounds(self) -> Box:
        return Box(0, 0, *self._image.size)

    @cached_property
    def _image(self) -> Image.Image:
        """It is decoded on first need, so that finding a photo's stored features costs only its header."""
        self._stored.load()
        ImageOps.exif_transpose(self._stored, in_place=True)
        return self._stored

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels:
        if (column, row) not in self._last:
            self._last = {(column, row): self._pixels(column * _TILE, row * _TILE)}
        return shrunk(self._last[column, row], shrink)

    def _pixels(self, x: int, y: int) -> Pixels:
        part = self._image.crop((x, y, min(x + _TILE, self.bounds.width), min(y + _TILE, self.bounds.height)))
        mode = "RGBA" if part.has_transparency_data else "RGB"
        # Converting deep pixels would clip them.
        return as_rgb(np.asarray(part if part.mode in (mode, "I;16", "I", "F") else part.convert(mode)))
