from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ...errors import SlideError
from ..naming import HEIF
from .base import EXPORT, Box, Level, Pixels, missing_extra, refuse_oversized, refuse_undecodable, shrunk, spread
from .samples import Encoding, Samples

Image.MAX_IMAGE_PIXELS = None  # our own limit applies, with a message that says what to do

_TILE = 1024
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "JPEG2000", "AVIF")


class PhotoReader:
    """A photo is decoded whole, and turned as its EXIF says. Its dpi is never a scale."""

    mpp: tuple[float, float] | None = None
    note = ""

    def __init__(self, path: Path) -> None:
        formats = (*_FORMATS, _heif()) if path.suffix.lower() in HEIF else _FORMATS
        try:
            self._stored = Image.open(path, formats=formats)
        except UnidentifiedImageError:
            raise SlideError(f"it is not a slide or image of any known format. {EXPORT}") from None
        refuse_oversized(*self._stored.size)
        refuse_undecodable(*self._stored.size)
        self._path = path
        self._last: dict[tuple[int, int], Pixels] = {}  # most photos are one tile, which is asked for many times

    @property
    def levels(self) -> list[Level]:
        return [Level(*self._image.size, _TILE, _TILE)]

    @property
    def bounds(self) -> Box:
        return Box(0, 0, *self._image.size)

    @cached_property
    def orientation(self) -> int:
        with Image.open(self._path) as unturned:  # turning an image removes its tag
            return int(unturned.getexif().get(ExifTags.Base.Orientation, 1))

    @cached_property
    def _image(self) -> Image.Image:
        """It is decoded on first need, so that finding a photo's stored features costs only its header."""
        self._stored.load()
        ImageOps.exif_transpose(self._stored, in_place=True)
        return self._stored

    @cached_property
    def _encoding(self) -> Encoding:
        if self._deep is None and self._image.mode == "RGB" and not self._image.has_transparency_data:
            return Encoding()
        return Encoding.of([self._samples(*place) for place in spread(self.levels[0])])

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels:
        if (column, row) not in self._last:
            self._last = {(column, row): self._encoding.rgb(self._samples(column, row))}
        return shrunk(self._last[column, row], shrink)

    def _samples(self, column: int, row: int) -> Samples:
        x, y = column * _TILE, row * _TILE
        if self._deep is not None:
            return self._deep[y : y + _TILE, x : x + _TILE]
        part = self._image.crop((x, y, min(x + _TILE, self.bounds.width), min(y + _TILE, self.bounds.height)))
        mode = "RGBA" if part.has_transparency_data else "RGB"
        # Converting deep pixels would clip them.
        return np.asarray(part if part.mode in (mode, "I;16", "I;16B", "I", "F") else part.convert(mode))

    @cached_property
    def _deep(self) -> Samples | None:
        """Pillow keeps only the upper byte of a 16-bit colour PNG, which is all but empty from a 12-bit camera."""
        with self._path.open("rb") as file:
            deep = self._stored.format == "PNG" and file.read(25)[24] == 16
        if not deep or self.orientation != 1:
            return None
        from imagecodecs import png_decode

        return png_decode(self._path.read_bytes())


def _heif() -> str:
    """Teach Pillow the format, and return its name."""
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise missing_extra("a HEIC photo", "pillow-heif", "JPEG") from None
    register_heif_opener()
    return "HEIF"
