"""The files of Indica Labs HALO have the same root element as ImageScope's."""

from xml.etree.ElementTree import Element

from shapely import Polygon

from .geometry import Area, Layer, Region, ellipse, polygon, rectangle, xml_points
from .imagescope import line_colour


def read_halo(root: Element) -> list[Layer]:
    layers = []
    for annotation in root.iterfind("Annotation"):
        layer = Layer([], [])
        name = annotation.get("Name", "").strip()
        colour = line_colour(annotation)
        for region in annotation.iterfind("Regions/Region"):
            if region.get("NegativeROA") == "1":
                layer.negatives.append(_shape(region))
            else:
                layer.regions.append(Region(_shape(region), name, "", colour))
        layers.append(layer)
    return layers


def _shape(region: Element) -> Area:
    kind = region.get("Type")
    vertices = xml_points(region.iterfind("Vertices/V"))
    if kind in ("Ruler", "Pin") or region.get("HasEndcaps") == "1":  # end caps mark an open line
        return Polygon()
    if kind == "Polygon":
        return polygon(vertices)
    if kind == "Rectangle" and len(vertices) in (2, 4, 5):
        return rectangle(vertices)
    if kind == "Ellipse" and len(vertices) == 2:
        return ellipse(vertices)
    raise ValueError(f"a HALO region of type {kind!r} with {len(vertices)} vertices is not a known shape")
