"""A TIFF's stored tiles are read directly, each decoded once, and JPEG at reduced scale."""

import math
import os
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from ...errors import SlideError
from .base import Box, Level, Pixels, as_rgb, refuse_oversized, refuse_undecodable, shrunk
from .tiff_metadata import pyramid_pages, stated_mpp

_RAW_TILE = 512


class TiffReader:
    def __init__(self, path: Path) -> None:
        self._tiff = tifffile.TiffFile(path)
        self._pages = [_Page(page, path) for page in pyramid_pages(self._tiff)]
        self.base = self._pages[0].page
        self.levels = [page.level for page in self._pages]
        self.mpp = stated_mpp(self._tiff, self.base)
        self.bounds = Box(0, 0, self.base.imagewidth, self.base.imagelength)

    def __del__(self) -> None:
        if hasattr(self, "_tiff"):
            self._tiff.close()

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels | None:
        return self._pages[level].tile(column, row, shrink)


class _Page:
    def __init__(self, page: TiffPage, path: Path) -> None:
        self.page = page
        self._path = path
        self._file = page.parent.filehandle.fileno()
        ends = np.add(page.dataoffsets, page.databytecounts)
        if not ends.size or ends.max() > page.parent.filehandle.size:
            raise SlideError("it is cut short, as a file is while it is being copied")
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        refuse_oversized(page.imagewidth, page.imagelength)
        self._raw = page.is_final and not page.is_tiled  # uncompressed rows, so any part can be read alone
        if self._raw:
            tile = (_RAW_TILE, _RAW_TILE)
        else:
            tile = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        refuse_undecodable(*tile)
        self.level = Level(page.imagewidth, page.imagelength, *tile)
        self._across = math.ceil(page.imagewidth / tile[0])
        self._jpeg_header = _jpeg_header(page) if self._planes == 1 else None

    def tile(self, column: int, row: int, shrink: int) -> Pixels | None:
        if self._raw:
            return shrunk(self._raw_tile(column, row), shrink)
        index = row * self._across + column
        if not self.page.databytecounts[index]:
            return None
        if self._jpeg_header:
            # Asking for the least size, no more than `shrink` times smaller, decodes at just that scale.
            size = {"min_width": self.level.tile_width // shrink, "min_height": self.level.tile_height // shrink}
            pixels: Pixels = simplejpeg.decode_jpeg(self._jpeg_header + self._stored(index)[2:], **size)
            return pixels
        per_plane = len(self.page.dataoffsets) // self._planes
        planes = [self._decoded(index + plane * per_plane) for plane in range(self._planes)]
        return shrunk(as_rgb(np.concatenate(planes, axis=2)), shrink)

    def _stored(self, index: int) -> bytes:
        return os.pread(self._file, self.page.databytecounts[index], self.page.dataoffsets[index])

    def _decoded(self, index: int) -> Pixels:
        segment, *_ = self.page.decode(self._stored(index), index, jpegtables=self.page.jpegtables)
        assert segment is not None
        samples: Pixels = segment[0]
        return samples

    def _raw_tile(self, column: int, row: int) -> Pixels:
        # Mapped anew each time, so that memory does not grow with what has been read.
        whole = np.memmap(self._path, np.dtype(self.page.dtype), "r", self.page.dataoffsets[0], self.page.shaped)
        x, y = column * _RAW_TILE, row * _RAW_TILE
        return as_rgb(np.concatenate(list(whole[:, 0, y : y + _RAW_TILE, x : x + _RAW_TILE]), axis=2))


def _jpeg_header(page: TiffPage) -> bytes | None:
    """Return what makes a stored tile a whole JPEG: the shared tables, and whether it holds RGB or YCbCr."""
    colour = page.samplesperpixel == 3 and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if not (page.compression == COMPRESSION.JPEG and page.is_tiled and colour and page.bitspersample == 8):
        return None
    adobe_marker = b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0" + bytes([page.photometric == PHOTOMETRIC.YCBCR])
    return b"\xff\xd8" + adobe_marker + (page.jpegtables or b"")[2:-2]
