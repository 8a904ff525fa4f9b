"""A TIFF's layout says which of its pages are the slide. No page that may hold other tissue is dropped unsaid."""

import math
import re
from typing import NamedTuple

import numpy as np
from tifffile import FILETYPE, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from ...errors import SlideError
from ...utils.names import counted
from ..naming import NOT_THE_TISSUE
from .base import CUT_SHORT, EXPORT, channels_error, separate_images_error
from .tiff_metadata import ome_pixels, stated_mpp

Channels = list[TiffPage | TiffFrame]  # one page, or one each for red, green and blue

_COLOURS = (0xFF0000, 0x00FF00, 0x0000FF)
_FLUORESCENT = re.compile("fluor|excitation|dapi|hoechst|fitc|tritc|gfp|alexa|opal|texas|cy[357]", re.IGNORECASE)
_LARGEST_OVERVIEW = 0.25  # of the scan's pixels


class TiffLayout(NamedTuple):
    levels: list[list[Channels]]  # finest first, and in each its focal planes
    note: str


def layout_of(tiff: TiffFile) -> TiffLayout:
    """Labels, overviews and thumbnails are never among the levels."""
    if not tiff.series:
        raise SlideError(CUT_SHORT)
    images = [series for series in tiff.series if not NOT_THE_TISSUE.search(series.name)] or tiff.series
    main = max(images, key=lambda series: _area(series.keyframe))
    base = main.keyframe
    others = [level for series in images for level in series.levels if level is not main]
    reductions = [other for other in others if _is_reduction(other.keyframe, base)]
    unnamed = [other for other in images if other not in (main, *reductions) and not _is_aside(other.keyframe)]
    if scans := sum(_is_scan(other.keyframe, base) for other in unnamed):
        raise separate_images_error(scans + 1)
    # A thumbnail is no level, and a scanner may leave holes in a reduction where the finest level has pixels.
    reductions = [own for own in reductions if len(own) == len(main) and (own in main.levels or own.keyframe.is_tiled)]
    reductions = [own for own in reductions if not tiff.is_svs or all(own.keyframe.databytecounts)]
    levels = [main, *sorted(reductions, key=lambda own: -own.keyframe.imagewidth)]
    note = f"{counted(len(unnamed), 'small image')} in it taken for an overview" if unnamed else ""
    return TiffLayout([_focal_planes(level, base) for level in levels], note)


def _focal_planes(series: TiffPageSeries, base: TiffPage) -> list[Channels]:
    page = series.keyframe
    stacked = len(series.shape) - len(page.shape)
    sizes = dict(zip(series.axes[:stacked], series.shape, strict=False))
    planes, channels = sizes.get("Z", 1), sizes.get("C", 1)
    if channels * page.samplesperpixel > 4 or channels not in (1, 3):
        raise channels_error(channels * page.samplesperpixel)
    if (images := math.prod(sizes.values()) // (planes * channels)) > 1:
        raise separate_images_error(images)
    pages = [own for own in series if own is not None and own.parent is series.parent]
    if len(pages) < planes * channels:
        raise SlideError(f"some of its planes are missing, or lie in other files. {EXPORT}")
    numbers = np.arange(planes * channels)
    by_channel = "C" in sizes and "Z" in sizes and series.axes.index("C") < series.axes.index("Z")
    by_plane = numbers.reshape(channels, planes).T if by_channel else numbers.reshape(planes, channels)
    order = _rgb_order(base) if channels == 3 else [0]
    return [[pages[number] for number in plane[order]] for plane in by_plane]


def _rgb_order(page: TiffPage) -> list[int]:
    """Three channels are red, green and blue in turn, unless their names or colours say otherwise."""
    pixels = ome_pixels(page)
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    if _FLUORESCENT.search(str([channel.attrib for channel in channels])):
        raise channels_error(3)
    by_name = [channel.get("Name", "").strip()[:1].lower() for channel in channels]
    if sorted(by_name) == sorted("rgb"):
        return [by_name.index(initial) for initial in "rgb"]
    by_colour = [int(channel.get("Color", -1)) >> 8 & 0xFFFFFF for channel in channels]
    if sorted(by_colour) == sorted(_COLOURS):
        return [by_colour.index(colour) for colour in _COLOURS]
    return [0, 1, 2]


def _is_reduction(page: TiffPage, base: TiffPage) -> bool:
    shrink = base.imagewidth / page.imagewidth
    same_shape = shrink > 1 and abs(base.imagelength / shrink - page.imagelength) < 2
    meant = page.is_reduced or page.is_subifd or base.is_svs or math.isclose(shrink, round(shrink), rel_tol=0.02)
    return same_shape and meant and not _as_fine(page, base)


def _is_aside(page: TiffPage) -> bool:
    named = not page.is_ome and NOT_THE_TISSUE.search(page.description)
    return bool(named or page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK))


def _is_scan(page: TiffPage, base: TiffPage) -> bool:
    stored_alike = page.is_tiled and stated_mpp(page) == stated_mpp(base)
    return stored_alike or _as_fine(page, base) or _area(page) > _LARGEST_OVERVIEW * _area(base)


def _as_fine(page: TiffPage, base: TiffPage) -> bool:
    """Only OME's scales can tell, as other writers often repeat one scale on every page."""
    own, finest = stated_mpp(page), stated_mpp(base)
    return bool(ome_pixels(page) is not None and own and finest and own[0] < 1.5 * finest[0])


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength
