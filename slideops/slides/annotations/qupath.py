"""QuPath GeoJSON is a feature, a list of features or a collection. A classification is a layer."""

from typing import Any

import shapely

from .geometry import Area, Layer, Region, areas_of, hex_colour, points, polygon

# What QuPath computed, as opposed to what someone drew. Older versions put the kind in `id`.
COMPUTED = (
    "detection", "cell", "tile", "tmaCore",
    "PathDetectionObject", "PathCellObject", "PathTileObject", "TMACoreObject",
)  # fmt: skip


def read_qupath(document: Any) -> list[Layer]:
    match document:
        case {"type": "FeatureCollection", "features": list(features)} | list(features):
            return [Layer([_region(feature) for feature in features], [])]
    return [Layer([_region(document)], [])]


def _region(feature: Any) -> Region:
    match feature:
        case {"geometry": geometry, "properties": dict(properties)}:
            kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
            shape = _shape(None if kind in COMPUTED else geometry)
            classification = properties.get("classification")
            colour = _colour(properties) or _colour(classification)
            return Region(shape, _name(classification), _name(properties), colour)
        case {"geometry": geometry} | geometry:
            return Region(_shape(geometry), "", "", "")


def _shape(geometry: Any) -> Area:
    match geometry:
        case None | {"type": "Point" | "MultiPoint" | "LineString" | "MultiLineString"}:
            return shapely.Polygon()
        case {"type": "Polygon", "coordinates": list(rings)}:
            parts = [_with_holes(rings)]
        case {"type": "MultiPolygon", "coordinates": list(polygons)}:
            parts = [_with_holes(rings) for rings in polygons]
        case {"type": "GeometryCollection", "geometries": list(geometries)}:
            parts = [_shape(member) for member in geometries]
        case _:
            raise ValueError("it is JSON, but not GeoJSON features as QuPath exports them")
    return areas_of(shapely.union_all(parts))


def _with_holes(rings: Any) -> Area:
    try:
        outlines = [points(ring) for ring in rings]
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError("a polygon's coordinates are not lists of [x, y] positions in pixels") from error
    outer, *holes = [polygon(outline) for outline in outlines] or [shapely.Polygon()]
    return areas_of(outer - shapely.union_all(holes)) if holes else outer


def _name(holder: Any) -> str:
    match holder:
        case str(name) | {"name": str(name)}:
            return name.strip()
        case {"names": list(names)}:
            return ": ".join(map(str, names))
    return ""


def _colour(holder: Any) -> str:
    match holder:
        case {"color": [int(red), int(green), int(blue), *_]}:
            return hex_colour(red, green, blue)
        case {"colorRGB": int(packed)} | {"color": int(packed)}:
            return hex_colour(packed >> 16, packed >> 8, packed)
    return ""
