"""An annotation file of any known format is read as regions."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import shapely
from defusedxml import DefusedXmlException, ElementTree
from shapely.affinity import translate

from ...errors import SlideError
from ..readers.orientation import to_upright
from .asap import read_asap
from .geometry import Layer, Region, areas_of, subtract_negatives
from .halo import read_halo
from .imagescope import read_imagescope
from .qupath import read_qupath

MAX_BYTES = 100_000_000
MAX_VERTICES = 1_000_000
MAX_REGIONS = 50_000
EXPORT = "Export the annotations again as ImageScope XML, QuPath GeoJSON or ASAP XML."


def read_regions(
    path: Path, slide_size: tuple[int, int] | None = None, scanned_from: tuple[int, int] = (0, 0), orientation: int = 1
) -> list[Region]:
    """Return at least one region. With the slide's width and height, each is checked against it and clipped."""
    is_qupath = path.suffix.lower().endswith("json")
    try:
        _check_limit(path.stat().st_size, MAX_BYTES, "bytes")
        data = path.read_bytes()
        drawn = subtract_negatives(_from_json(data) if is_qupath else _from_xml(data))
    except OSError as error:
        raise SlideError(f"Cannot read the annotations in {path}: {error.strerror}.") from error
    except (ValueError, RecursionError, shapely.errors.ShapelyError) as error:
        raise SlideError(f"Cannot use the annotations in {path.name}: {error}. {EXPORT}") from error
    regions = [region for region in drawn if not region.shape.is_empty]
    if not regions:
        held = "only points, rulers, open lines or detections" if drawn else "no outline, or only negative ones"
        raise SlideError(f"{path.name} holds {held}. Draw a closed outline around each area, or remove the file.")
    if is_qupath and any(scanned_from):  # QuPath counts from the corner of the scanned area
        regions = [replace(region, shape=translate(region.shape, *scanned_from)) for region in regions]
    if slide_size is None:
        return regions
    upright = partial(to_upright, orientation=orientation, size=slide_size)
    return [_clipped(replace(own, shape=shapely.transform(own.shape, upright)), slide_size, path) for own in regions]


def _from_json(data: bytes) -> list[Layer]:
    # Counted before parsing, which takes many times the file's size in memory.
    _check_limit(max(data.count(b"[") + data.count(b"{"), data.count(b",") // 4), MAX_VERTICES, "vertices")
    _check_limit(data.count(b'"geometry"'), MAX_REGIONS, "regions")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged or is not JSON ({error})") from error
    return read_qupath(document)


def _from_xml(data: bytes) -> list[Layer]:
    _check_limit(max(data.count(b"<"), data.count(b"=") // 4), MAX_VERTICES, "vertices")
    _check_limit(max(data.count(b"<Region "), data.count(b"<Annotation ")), MAX_REGIONS, "regions")
    try:
        root = ElementTree.fromstring(data, forbid_dtd=True)
    except DefusedXmlException as error:
        raise ValueError("it has a DOCTYPE, and XML entities are not allowed") from error
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"it is damaged, is not XML, or is not in the encoding it declares ({error})") from error
    match root.tag:
        case "ASAP_Annotations":
            return read_asap(root)
        case "Annotations":
            return read_imagescope(root) if root.find(".//V") is None else read_halo(root)
        case "session":
            raise ValueError("it is a Sedeen (PathCore) session, a format that slideops does not read")
    raise ValueError(f"its root element is <{root.tag[:60]}>, which is not that of a known format")


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise ValueError(f"it is past the limit of {limit:,} {unit}; leave out detections and simplify outlines")


def _clipped(region: Region, slide_size: tuple[int, int], path: Path) -> Region:
    slide = shapely.box(0, 0, *slide_size)
    if slide.covers(region.shape):
        return region
    inside = areas_of(region.shape & slide)
    if inside.area < region.shape.area / 2:  # a stroke may stray over the edge, but not most of an outline
        left, top, right, bottom = region.shape.bounds
        raise SlideError(
            f"{path.name} has a region outside the slide: it spans x {left:.0f} to {right:.0f} and "
            f"y {top:.0f} to {bottom:.0f}, and the slide is {slide_size[0]} × {slide_size[1]} pixels. "
            "Check that it was drawn on this slide, at full resolution."
        )
    return replace(region, shape=inside)
