"""Each file is opened by the first reader that takes it."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import openslide
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from ...errors import SlideError
from ...utils.names import counted
from ..naming import UNREADABLE, is_feature_name
from .base import EXPORT, Box, Level, Pixels, Reader, refuse_oversized, shrunk
from .czi import CziReader
from .photo import PhotoReader
from .samples import Encoding
from .tiff import TiffReader

_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Layouts that tests show to give OpenSlide's own pixels.
_DIRECT_APERIO = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_RGB)
_JPEG_2000 = (COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY, COMPRESSION.APERIO_JP2000_RGB)
_TILE = 512


def open_reader(path: Path) -> Reader:
    """The last reader is kept, since a slide is read in many parts."""
    if not path.is_file():
        raise SlideError("it is missing, or is not a regular file")
    if is_feature_name(path.name):
        raise SlideError("it holds features, and the slide itself is needed")
    if known := UNREADABLE.get(path.suffix.lower()):  # by name, since a VSI is a valid TIFF of its own preview
        raise SlideError(f"it is in the {known[0]} format, which slideops does not read. Convert it with {known[1]}")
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
    if start.startswith(b"ZISRAWFILE"):
        try:
            return ScannerReader(path)
        except openslide.OpenSlideError:
            return CziReader(path)
    if vendor not in (None, "aperio", "generic-tiff"):
        return ScannerReader(path)
    return _open_tiff(path, vendor == "aperio") if start.startswith(_TIFF_MARKS) else PhotoReader(path)


def _open_tiff(path: Path, is_aperio: bool) -> Reader:
    tiff = TiffReader(path)
    page = tiff.base
    if is_aperio and page.compression not in _DIRECT_APERIO and tiff.planes == 1:
        return ScannerReader(path)
    ycbcr = page.photometric == PHOTOMETRIC.YCBCR
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC or (ycbcr and page.compression in _JPEG_2000):
        raise SlideError(
            "it holds YCbCr JPEG 2000, whose colours are sure only in a plain SVS with its Aperio header. "
            f"Use the original file if there is one. If not: {EXPORT}"
        )
    repacked = page.compression in _JPEG_2000 or (page.bitspersample < 16 and page.compression != COMPRESSION.JPEG)
    if page.parent.byteorder == ">" and page.bitspersample > 8 and repacked:
        raise SlideError(f"its deep samples are big-endian and packed, which writers do in different ways. {EXPORT}")
    if page.bitspersample < 8 and page.photometric != PHOTOMETRIC.PALETTE:
        raise SlideError(
            f"it is not a brightfield slide: it has {counted(page.bitspersample, 'bit')} a pixel, like a mask"
        )
    ycbcr_jpeg = ycbcr and page.compression == COMPRESSION.JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    plain_colour = ycbcr_jpeg or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE)
    if (plain_colour and page.tags.valueof("Orientation", 1) == 1) or (
        is_aperio and page.compression in _DIRECT_APERIO
    ):
        return tiff
    # CMYK, inverted grey and rotations are Pillow's work. It reads the first page, and only plain ones rightly.
    if not (tiff.is_first_page and page.bitspersample == 8 and page.planarconfig == PLANARCONFIG.CONTIG):
        raise SlideError(f"it is turned or is not RGB, in a layout in which that cannot be undone. {EXPORT}")
    photo = PhotoReader(path)
    photo.mpp = tiff.mpp
    return photo


class ScannerReader:
    """It reads whatever OpenSlide does."""

    note = ""
    orientation = 1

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
        return shrunk(Encoding().rgb(np.asarray(region.convert("RGB") if opaque else region)), shrink)
