"""In ASAP XML a group is a layer, and a spline is read as the polygon through its control points."""

import re
from xml.etree.ElementTree import Element

from shapely import Polygon

from .geometry import Layer, Region, number, polygon, subtract_negatives, xml_points

MARKERS = ("Dot", "PointSet", "Measurement")
EXCLUDING_GROUPS = ("exclusion", "_2")  # ASAP has no holes; CAMELYON draws them in groups of these names
CAMELYON17_TUMOUR, CAMELYON17_HOLES = "metastases", "normal"


def read_asap(root: Element) -> list[Layer]:
    colours = {group.get("Name"): group.get("Color") for group in root.iterfind("AnnotationGroups/Group")}
    regions, negatives = [], []
    for annotation in root.iterfind("Annotations/Annotation"):
        vertices = sorted(annotation.iterfind("Coordinates/Coordinate"), key=lambda v: number(v.get("Order", "0")))
        shape = Polygon() if annotation.get("Type") in MARKERS else polygon(xml_points(vertices))
        group = annotation.get("PartOfGroup", "None")
        if group.casefold() in EXCLUDING_GROUPS:
            negatives.append(shape)
            continue
        colour = (colours.get(group) or annotation.get("Color", "")).lower()
        regions.append(
            Region(
                shape,
                layer="" if group == "None" else group.strip(),
                text=annotation.get("Name", "").strip(),
                colour=colour if re.fullmatch("#[0-9a-f]{6}", colour) else "",
            )
        )
    return [Layer(_with_normal_cut_out(regions), negatives)]


def _with_normal_cut_out(regions: list[Region]) -> list[Region]:
    """CAMELYON17 outlines the normal tissue within a metastasis. It stays a region, and is a hole in the tumour."""
    normal = [region.shape for region in regions if region.layer.casefold() == CAMELYON17_HOLES]
    tumours = [region for region in regions if region.layer.casefold() == CAMELYON17_TUMOUR]
    cut = iter(subtract_negatives([Layer(tumours, normal)]))
    return [next(cut) if region.layer.casefold() == CAMELYON17_TUMOUR else region for region in regions]
