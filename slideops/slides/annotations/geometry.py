"""A region is an area drawn on a slide, which may stand for a class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import MultiPolygon, Polygon

from ...utils.names import name_key

MAX_COORDINATE = 1e8
ELLIPSE_VERTICES = 128  # within 0.05% of the true area

Points = NDArray[np.float64]
type Area = Polygon | MultiPolygon


@dataclass(frozen=True)
class Region:
    shape: Polygon | MultiPolygon  # valid, in level-0 pixels, with holes and negative regions subtracted
    layer: str
    text: str
    colour: str  # "#rrggbb" or ""


def region_class(region: Region, classes: Mapping[str, str]) -> str | None:
    """Look up the region's own text, then its layer, then its colour."""
    known = {name_key(name): label for name, label in classes.items()}
    keys = map(name_key, (region.text, region.layer, region.colour))
    return next((known[key] for key in keys if key and key in known), None)


def hex_colour(red: int, green: int, blue: int) -> str:
    return f"#{red & 255:02x}{green & 255:02x}{blue & 255:02x}"


@dataclass(frozen=True)
class Layer:
    """A layer is what was drawn together. A point or a line is a region with an empty shape."""

    regions: list[Region]
    negatives: list[Area]


def points(pairs: Sequence[Sequence[float]]) -> Points:
    array = np.array([(x, y) for x, y, *_ in pairs], dtype=np.float64).reshape(len(pairs), 2)
    if not (np.abs(array) < MAX_COORDINATE).all():
        raise ValueError("a vertex is not a position in pixels")
    return array


def xml_points(vertices: Iterable[Element]) -> Points:
    return points([(number(vertex.get("X", "")), number(vertex.get("Y", ""))) for vertex in vertices])


def number(text: str) -> float:
    """Viewers write a decimal comma where the computer's locale has one."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text[:40]!r} stands where a number should") from None


def polygon(vertices: Points) -> Area:
    """Return the area inside a closed line. A hand-drawn line often crosses itself; all its loops count."""
    if len(vertices) < 3:
        return Polygon()
    shape = Polygon(vertices)
    if shape.is_valid:
        return shape
    _refuse_scribble(vertices)
    return areas_of(shapely.make_valid(shape, method="structure", keep_collapsed=False))


def rectangle(corners: Points) -> Area:
    """Make it from two opposite corners, or from all four in any order."""
    cloud = shapely.multipoints(corners)
    return areas_of(cloud.envelope if len(corners) == 2 else cloud.convex_hull)


def ellipse(vertices: Points) -> Area:
    """Make it from the corners of the box around it, or from the four ends of its axes."""
    centre, radii = vertices.mean(axis=0), np.ptp(vertices, axis=0) / 2
    axes = np.diag(radii) if np.allclose(np.abs(vertices - centre), radii) else vertices[:2] - centre
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
    outline = centre + np.column_stack([np.cos(angles), np.sin(angles)]) @ axes
    return areas_of(shapely.multipoints(outline).convex_hull)


def areas_of(shape: shapely.Geometry) -> Area:
    """Leave out the points and lines that repairing or clipping a polygon can shed."""
    parts = [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.area > 0]
    return MultiPolygon(parts) if len(parts) > 1 else Polygon(*parts)


def subtract_negatives(layers: list[Layer]) -> list[Region]:
    """A negative region cuts its own layer or, in a layer of nothing else, every layer."""
    everywhere = shapely.STRtree([hole for layer in layers if not layer.regions for hole in layer.negatives])
    regions = []
    for layer in layers:
        trees = shapely.STRtree(layer.negatives), everywhere
        for region in layer.regions:
            near = [hole for tree in trees for hole in tree.geometries[tree.query(region.shape)]]
            # A region drawn inside a negative one is an island, and stays.
            holes = [hole for hole in near if not hole.contains_properly(region.shape)]
            shape = areas_of(region.shape - shapely.union_all(holes)) if holes else region.shape
            regions.append(replace(region, shape=shape))
    return regions


def _refuse_scribble(vertices: Points) -> None:
    """Repair takes time and memory for each crossing, and n edges can cross n²/2 times."""
    ends = np.stack([vertices, np.roll(vertices, 1, axis=0)], axis=1)
    edges = shapely.linestrings(ends[(ends[:, 0] != ends[:, 1]).any(axis=1)])
    tree = shapely.STRtree(edges)
    # Each edge meets itself and its two neighbours.
    allowed = 3 * len(edges) + min(20 * len(edges) + 2_000, 500_000)
    step = max(1, 4_000_000 // len(vertices))
    for start in range(0, len(edges), step):
        allowed -= tree.query(edges[start : start + step]).shape[1]
        if allowed < 0:
            raise ValueError("an outline crosses itself too often to enclose an area; are its vertices in order?")
