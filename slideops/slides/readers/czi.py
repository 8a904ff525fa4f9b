"""Zeiss's own library reads the CZI files that OpenSlide refuses, such as stacks of focal planes."""

from pathlib import Path

from defusedxml import ElementTree

from .base import (
    Box,
    Level,
    Pixels,
    channels_error,
    missing_extra,
    refuse_oversized,
    separate_images_error,
    shrunk,
    spread,
)
from .samples import Encoding, Samples, sharpest_plane

_TILE = 1024
_CACHE_BYTES = 256 << 20  # of decoded blocks, each of which serves several tiles


class CziReader:
    orientation = 1

    def __init__(self, path: Path) -> None:
        try:
            from pylibCZIrw import czi
        except ImportError:
            raise missing_extra("a Zeiss CZI that OpenSlide cannot open", "pylibCZIrw", "OME-TIFF from ZEN") from None
        self._file = czi.CziReader(str(path), cache_options=czi.CacheOptions(max_memory_usage=_CACHE_BYTES))
        sizes = {axis: end - start for axis, (start, end) in self._file.total_bounding_box.items()}
        if sizes["C"] > 1:
            raise channels_error(sizes["C"])
        scenes = self._file.scenes_bounding_rectangle.values()
        if sizes["T"] > 1 or len({scene[:2] for scene in scenes}) < len(scenes):  # scenes side by side are one slide
            raise separate_images_error(sizes["T"] * max(len(scenes), 1))
        self._x, self._y, width, height = self._file.total_bounding_rectangle_no_pyramid
        refuse_oversized(width, height)
        self.levels = [Level(width, height, _TILE, _TILE)]
        self.bounds = Box(0, 0, width, height)
        self._plane, self.note = sharpest_plane(sizes["Z"], self._parts)

        about = ElementTree.fromstring(self._file.raw_metadata)
        across, down = (float(about.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") or 0) for axis in "XY")
        self.mpp = (across * 1e6, down * 1e6) if across and down else None
        bits = int(about.findtext(".//Information/Image/ComponentBitCount") or 0)
        self._encoding = Encoding.of(self._parts(self._plane), bits)

    def tile(self, level: int, column: int, row: int, shrink: int) -> Pixels:
        return shrunk(self._encoding.rgb(self._samples(self._plane, column, row, fill=1)), shrink)

    def _parts(self, plane: int) -> list[Samples]:
        return [self._samples(plane, *place, fill=0) for place in spread(self.levels[0])]

    def _samples(self, plane: int, column: int, row: int, fill: float) -> Samples:
        box = (self._x + column * _TILE, self._y + row * _TILE, _TILE, _TILE)
        bgr: Samples = self._file.read(box, {"Z": plane}, background_pixel=(fill, fill, fill))
        return bgr[..., ::-1]
