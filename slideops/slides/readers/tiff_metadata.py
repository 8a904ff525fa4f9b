"""A TIFF's metadata say which of its pages are the slide, and what its scale is."""

import re

from defusedxml import ElementTree
from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from ...errors import SlideError

_MICRONS_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS_IN_RESOLUTION_UNIT: dict[int, float] = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000}
_NOT_THE_TISSUE = re.compile("label|macro|overview|thumbnail", re.IGNORECASE)


def pyramid_pages(tiff: TiffFile) -> list[TiffPage]:
    """Return the image and its reductions, finest first. Labels and thumbnails are never among them."""
    if tiff.is_ome:
        ElementTree.fromstring(tiff.ome_metadata or "")  # refuses entities before tifffile would expand them
    if not tiff.series:
        raise SlideError("it is cut short, as a file is while it is being copied")
    images = [s for s in tiff.series if not _NOT_THE_TISSUE.search(s.name)] or tiff.series
    main = max(images, key=lambda series: series.keyframe.size)
    _refuse_stacks(main)
    pages = [main.keyframe]
    reductions = [level.keyframe for level in main.levels[1:]]
    for other in (series.keyframe for series in images if series is not main):
        if _is_reduction(other, pages[0]):
            reductions += [other] if other.is_tiled else []
        elif tiff.is_ome:
            raise SlideError(f"it holds {len(images)} separate images. Export each as a file of its own")
    # A scanner may leave holes in a reduction where the finest level has pixels.
    whole = [page for page in reductions if not tiff.is_svs or all(page.databytecounts)]
    return pages + sorted(whole, key=lambda page: -page.imagewidth)


def stated_mpp(tiff: TiffFile, page: TiffPage) -> tuple[float, float] | None:
    if page.description.startswith("Aperio"):
        stated = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)
        return (mpp := float(stated[1].replace(",", ".")), mpp) if stated else None
    if tiff.is_ome:
        for pixels in ElementTree.fromstring(tiff.ome_metadata or "").iterfind(".//{*}Pixels[@PhysicalSizeX]"):
            if int(pixels.get("SizeX", 0)) == page.imagewidth:
                across, down = (
                    float(pixels.get(f"PhysicalSize{axis}") or pixels.attrib["PhysicalSizeX"])
                    * _MICRONS_IN.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                    for axis in "XY"
                )
                return across, down
    imagej_unit = (tiff.imagej_metadata or {}).get("unit", "").replace("\\u00B5", "µ")
    unit = _MICRONS_IN_RESOLUTION_UNIT.get(page.resolutionunit) or _MICRONS_IN.get(imagej_unit)
    if not unit or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return unit / page.resolution[0], unit / page.resolution[1]


def _refuse_stacks(series: TiffPageSeries) -> None:
    planes = series.size // series.keyframe.size
    if planes > 1 or series.keyframe.samplesperpixel > 4:
        raise SlideError("it is not a brightfield slide: it holds a stack of channels or focal planes")


def _is_reduction(page: TiffPage, base: TiffPage) -> bool:
    shrink = base.imagewidth / page.imagewidth
    return shrink > 1 and abs(base.imagelength / shrink - page.imagelength) < 2
