"""This reads Aperio ImageScope XML, and the exports of other tools in its dialect."""

from collections import Counter
from xml.etree.ElementTree import Element

from shapely import Polygon

from .geometry import Area, Layer, Points, Region, ellipse, hex_colour, number, polygon, rectangle, xml_points

RECTANGLE, ELLIPSE = "1", "2"
MARKERS = ("3", "4", "5")  # arrow, ruler, counter


def read_imagescope(root: Element) -> list[Layer]:
    # A script that fills in a template gives every region the same Area, which then checks nothing.
    uses = Counter(region.get("Area") for region in root.iter("Region"))
    layers = []
    for annotation in root.iterfind("Annotation"):
        layer = Layer([], [])
        name = _layer_name(annotation)
        colour = line_colour(annotation)
        for region in annotation.iterfind("Regions/Region"):
            shape = _shape(region, check_area=uses[region.get("Area")] == 1)
            if region.get("NegativeROA") == "1":
                layer.negatives.append(shape)
            else:
                layer.regions.append(Region(shape, name, _text(region), colour))
        layers.append(layer)
    return layers


def line_colour(annotation: Element) -> str:
    """Windows packs a colour with red in the lowest byte."""
    packed = annotation.get("LineColor", "")
    return hex_colour(int(packed), int(packed) >> 8, int(packed) >> 16) if packed.isdecimal() else ""


def _layer_name(annotation: Element) -> str:
    names = [annotation.get("Name", "")]
    for attribute in annotation.iterfind("Attributes/Attribute"):
        names += [attribute.get("Value", ""), attribute.get("Name", "")]
    return next((name.strip() for name in names if name.strip() not in ("", "Description")), "")


def _text(region: Element) -> str:
    texts = [region.get("Text", ""), *(a.get("Value", "") for a in region.iterfind("Attributes/Attribute"))]
    return next((text.strip() for text in texts if text.strip()), "")


def _shape(region: Element, check_area: bool) -> Area:
    vertices = xml_points(region.iterfind("Vertices/Vertex"))
    if named := region.get("GeoShape"):
        return _named_shape(named.casefold(), vertices)
    kind = region.get("Type")
    stated = number(region.get("Area") or "0")
    if len(vertices) < 2 or (kind in MARKERS and (len(vertices) == 2 or stated <= 0)):
        return Polygon()
    readings = _readings(kind, vertices)
    if stated > 0:
        for shape, area in readings:
            if abs(area - stated) <= 0.02 * stated + shape.length:  # vertices may be rounded to pixels
                return shape
        if check_area:
            raise ValueError(
                f"region {region.get('Id', '')} states an Area of {stated:,.0f} pixels but its vertices "
                f"enclose {readings[0][1]:,.0f}, so they were rescaled or cut short"
            )
    return readings[0][0]


def _readings(kind: str | None, vertices: Points) -> list[tuple[Area, float]]:
    """Return the shapes that the vertices could mean, likeliest first, each with the Area it would state.

    Type is only a hint: real files call a freehand outline a rectangle.
    """
    if len(vertices) == 2:
        oval, box = ellipse(vertices), rectangle(vertices)
        shapes = [oval, box] if kind == ELLIPSE else [box, oval] if kind == RECTANGLE else [Polygon(), oval, box]
        return [(shape, shape.area) for shape in shapes]
    drawn = (polygon(vertices), Polygon(vertices).area)  # stated as drawn, before any repair
    if len(vertices) != 4:
        return [drawn, (drawn[0], drawn[0].area)]
    oval, box = ((shape, shape.area) for shape in (ellipse(vertices), rectangle(vertices)))
    return [oval, drawn] if kind == ELLIPSE else [box, drawn] if kind == RECTANGLE else [drawn, oval]


def _named_shape(name: str, vertices: Points) -> Area:
    if name in ("point", "points", "line", "polyline"):
        return Polygon()
    if name in ("ellipse", "rectangle") and len(vertices) in (2, 4):
        return ellipse(vertices) if name == "ellipse" else rectangle(vertices)
    return polygon(vertices)
