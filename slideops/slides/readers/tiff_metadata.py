"""A TIFF's metadata state its scale and its depth, each writer in its own way."""

import re
from functools import lru_cache
from xml.etree.ElementTree import Element

from defusedxml import ElementTree
from tifffile import RESUNIT, TiffFile, TiffPage

_MICRONS_IN = {
    "nm|nanomet(er|re)s?": 1e-3,
    r"([uµμ]|\\u00b5|\\u03bc)m?|microns?|micro ?met(er|re)s?": 1.0,  # ImageJ escapes what is not ASCII
    "mm|millimet(er|re)s?": 1e3,
    "cm|centimet(er|re)s?": 1e4,
    "in|inch(es)?": 25_400,
    "m|met(er|re)s?": 1e6,
}


def stated_mpp(page: TiffPage) -> tuple[float, float] | None:
    # Aperio's header, which Motic and others write under their own names.
    if stated := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description, re.IGNORECASE):
        return (mpp := float(stated[1].replace(",", ".")), mpp)
    if page.description.startswith("Aperio"):
        return None
    if (pixels := ome_pixels(page)) is not None and pixels.get("PhysicalSizeX"):
        across, down = (
            float(pixels.get(f"PhysicalSize{axis}") or pixels.attrib["PhysicalSizeX"])
            * _microns_in(pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "XY"
        )
        return across, down
    imagej_unit = str((page.parent.imagej_metadata or {}).get("unit", ""))
    tag_unit = next((unit.name for unit in RESUNIT if unit == page.resolutionunit), "")
    unit = _microns_in(imagej_unit) or _microns_in(tag_unit)
    if not unit or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return unit / page.resolution[0], unit / page.resolution[1]


def stated_bits(page: TiffPage) -> int:
    """Return how many bits of a sample are said to be in use."""
    pixels = ome_pixels(page)
    significant = 0 if pixels is None else int(pixels.get("SignificantBits", 0))
    largest = page.tags.valueof("MaxSampleValue", 0)
    by_largest = int(max(largest) if isinstance(largest, tuple) else largest).bit_length()
    return min(bits for bits in (significant, by_largest, page.bitspersample) if bits)


def ome_pixels(page: TiffPage) -> Element | None:
    """Return what OME metadata say of the image of this page's size."""
    size = f"[@SizeX='{page.imagewidth}'][@SizeY='{page.imagelength}']"
    return parse_ome(page.parent).find(f".//{{*}}Pixels{size}")


def parse_ome(tiff: TiffFile) -> Element:
    """It refuses entities, which tifffile would expand."""
    return _parsed(tiff.ome_metadata or "<OME/>")


_parsed = lru_cache(maxsize=1)(ElementTree.fromstring)


def _microns_in(unit: str) -> float:
    return next((size for name, size in _MICRONS_IN.items() if re.fullmatch(name, unit.strip(), re.IGNORECASE)), 0)
