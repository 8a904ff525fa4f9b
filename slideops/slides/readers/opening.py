"""Each file is opened by the first reader that takes it."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import openslide
from tifffile import COMPRESSION, PHOTOMETRIC

from ...errors import SlideError
from ..naming import is_feature_name
from .base import Box, Level, Pixels, Reader, as_rgb, refuse_oversized, shrunk
from .photo import PhotoReader
from .tiff import TiffReader

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Layouts that tests show to give OpenSlide's own pixels.
_DIRECT_APERIO = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_RGB)
_TILE = 512


def open_reader(path: Path) -> Reader:
    """The last reader is kept, since a slide is read in many parts."""
    if not path.is_file():
        raise SlideError("it is missing, or is not a regular file")
    if is_feature_name(path.name):
        raise SlideError("it holds features, and the slide itself is needed")
    status = path.stat()
    return _open_version(path, status.st_size, status.st_mtime_ns)


def forget_reader() -> None:
    """An OpenSlide handle is dead after one error."""
    _open_version.cache_clear()


@lru_cache(maxsize=1)
def _open_version(path: Path, size: int, changed: int) -> Reader:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise SlideError("it is a Git LFS pointer, not the slide. Run `git lfs pull` where it came from")
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor not in (None, "aperio", "generic-tiff"):
        return ScannerReader(path)
    if not start.startswith(_TIFF_MARKS):
        return PhotoReader(path)
    tiff = TiffReader(path)
    page = tiff.base
    if vendor == "aperio":
        return tiff if page.compression in _DIRECT_APERIO else ScannerReader(path)
    ycbcr_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    plain_colour = ycbcr_jpeg or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)
    if plain_colour and page.tags.valueof("Orientation", 1) == 1:
        return tiff
    photo = PhotoReader(path)  # palettes, CMYK and rotations are Pillow's work
    photo.mpp = tiff.mpp
    return photo


class ScannerReader:
    """It reads whatever OpenSlide does."""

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
