"""A TIFF's stored tiles are read directly, each decoded once, and JPEG at reduced scale."""

import math
import os
from functools import cached_property
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffFrame, TiffPage

from ...errors import SlideError
from .base import (
    COPY_AGAIN,
    CUT_SHORT,
    EXPORT,
    Box,
    Level,
    Pixels,
    refuse_oversized,
    refuse_undecodable,
    shrunk,
    spread,
)
from .samples import Alpha, Encoding, Samples, sharpest_plane
from .tiff_layout import Channels, layout_of
from .tiff_metadata import parse_ome, stated_bits, stated_mpp

_ALPHA: dict[int, Alpha] = {EXTRASAMPLE.ASSOCALPHA: "premultiplied", EXTRASAMPLE.UNASSALPHA: "straight"}
_RAW_TILE = 512


class TiffReader:
    orientation = 1

    def __init__(self, path: Path) -> None:
        self._tiff = tifffile.TiffFile(path)
        parse_ome(self._tiff)
        levels, note = layout_of(self._tiff)
        self.base = levels[0][0][0].aspage()
        depth = self.base.imagedepth  # some writers keep a whole stack in one page
        self.planes = len(levels[0]) * depth

        def pages_of(level: list[Channels], plane: int) -> list[_Page]:
            return [_Page(page, path, plane % depth) for page in level[plane // depth]]

        plane, chosen = sharpest_plane(self.planes, lambda plane: _parts(pages_of(levels[0], plane)))
        self.note = "; ".join(filter(None, [chosen, note]))
        self._pages = [pages_of(level, plane) for level in levels]
        self.is_first_page = self.base.index == 0 and len(self._pages[0]) == self.planes == 1
        self.levels = [channels[0].level for channels in self._pages]
        self.mpp = stated_mpp(self.base)
        self.bounds = Box(0, 0, self.base.imagewidth, self.base.imagelength)

    def __del__(self) -> None:
        if hasattr(self, "_tiff"):
            self._tiff.close()

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels | None:
        first = self._pages[level][0]
        try:
            if first.jpeg_header:
                return first.jpeg_tile(column, row, shrink)
            samples = _samples(self._pages[level], column, row)
            return None if samples is None else shrunk(self._encoding.rgb(samples), shrink)
        except (ValueError, RuntimeError) as error:  # each codec has its own words, and none are a user's
            codec = COMPRESSION(first.page.compression).name
            raise SlideError(f"it is damaged: part of its {codec} data cannot be decoded. {COPY_AGAIN}") from error

    @cached_property
    def _encoding(self) -> Encoding:
        page = self.base
        alpha = _ALPHA.get(page.extrasamples[0], "unused") if page.extrasamples else "unused"
        is_8_bit = page.bitspersample == 8 and page.compression != COMPRESSION.JPEG  # which may be deeper than its tag
        if is_8_bit and alpha == "unused" and page.photometric != PHOTOMETRIC.PALETTE:
            return Encoding(8, alpha)
        parts = _parts(self._pages[-1])
        bits = 0 if page.photometric == PHOTOMETRIC.PALETTE else stated_bits(page)
        return Encoding.of(parts, bits, alpha) if parts else Encoding(max(bits, 8), alpha)


class _Page:
    def __init__(self, frame: TiffPage | TiffFrame, path: Path, depth: int) -> None:
        self.page = page = frame.aspage()
        self._path = path
        self._file = page.parent.filehandle.fileno()
        ends = np.add(page.dataoffsets, page.databytecounts)
        if not ends.size or ends.max() > page.parent.filehandle.size:
            raise SlideError(CUT_SHORT)
        if page.compression not in TIFF.DECOMPRESSORS:
            raise SlideError(f"its COMPRESSION tag, {page.compression:d}, names no codec that is known. {EXPORT}")
        self.plane_count = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._depth = min(depth, page.imagedepth - 1)
        refuse_oversized(page.imagewidth, page.imagelength)
        self._raw = page.is_final and not page.is_tiled  # uncompressed rows, so any part can be read alone
        if self._raw:
            tile = (_RAW_TILE, _RAW_TILE)
        else:
            tile = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        refuse_undecodable(*tile)
        self.level = Level(page.imagewidth, page.imagelength, *tile)
        self._across = math.ceil(page.imagewidth / tile[0])
        self._per_layer = self._across * math.ceil(page.imagelength / tile[1])
        self.jpeg_header = _jpeg_header(page) if self.plane_count == page.imagedepth == 1 else b""

    def jpeg_tile(self, column: int, row: int, shrink: int) -> Pixels | None:
        if not (stored := self._stored(row * self._across + column)):
            return None
        # Asking for the least size, no more than `shrink` times smaller, decodes at just that scale.
        size = {"min_width": self.level.tile_width // shrink, "min_height": self.level.tile_height // shrink}
        pixels: Pixels = simplejpeg.decode_jpeg(self.jpeg_header + stored[2:], **size)
        return pixels

    def planes(self, column: int, row: int) -> list[Samples]:
        """Return those of a tile's planes that the file holds."""
        page = self.page
        if self._raw:
            # Mapped anew each time, so that memory does not grow with what has been read.
            stored_as = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
            whole = np.memmap(self._path, stored_as, "r", page.dataoffsets[0], page.shaped)
            x, y = column * _RAW_TILE, row * _RAW_TILE
            return list(whole[:, self._depth, y : y + _RAW_TILE, x : x + _RAW_TILE])
        layer, depth = divmod(self._depth, page.tiledepth)
        first = layer * self._per_layer + row * self._across + column
        indices = range(first, len(page.dataoffsets), len(page.dataoffsets) // self.plane_count)
        decoded = (page.decode(self._stored(index) or None, index, jpegtables=page.jpegtables) for index in indices)
        return [segment[depth] for segment, *_ in decoded if segment is not None]

    def _stored(self, index: int) -> bytes:
        return os.pread(self._file, self.page.databytecounts[index], self.page.dataoffsets[index])


def _samples(channels: list[_Page], column: int, row: int) -> Samples | None:
    planes = [plane for channel in channels for plane in channel.planes(column, row)]
    if len(planes) < sum(channel.plane_count for channel in channels):
        return None
    samples, page = np.concatenate(planes, axis=2), channels[0].page
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and samples.shape[2] == 1:
        return np.asarray(page.colormap.T[samples[..., 0].astype(np.intp)])
    return samples


def _parts(channels: list[_Page]) -> list[Samples]:
    return [own for place in spread(channels[0].level) if (own := _samples(channels, *place)) is not None]


def _jpeg_header(page: TiffPage) -> bytes:
    """Return what makes a stored tile a whole JPEG: the shared tables, and whether it holds RGB or YCbCr."""
    colour = page.samplesperpixel == 3 and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if not (page.compression == COMPRESSION.JPEG and page.is_tiled and colour and page.bitspersample == 8):
        return b""
    adobe_marker = b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0" + bytes([page.photometric == PHOTOMETRIC.YCBCR])
    return b"\xff\xd8" + adobe_marker + (page.jpegtables or b"")[2:-2]
