"""An area drawn on a slide, and the class that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass

from shapely import MultiPolygon, Polygon

from ...names import name_key


@dataclass(frozen=True)
class Region:
    shape: Polygon | MultiPolygon  # valid, in level-0 pixels, with holes and negative regions subtracted
    layer: str
    text: str
    colour: str  # "#rrggbb" or ""


def region_class(region: Region, classes: Mapping[str, str]) -> str | None:
    """Looks up the region's own text, then its layer, then its colour."""
    known = {name_key(name): label for name, label in classes.items()}
    keys = map(name_key, (region.text, region.layer, region.colour))
    return next((known[key] for key in keys if key and key in known), None)


def hex_colour(red: int, green: int, blue: int) -> str:
    return f"#{red & 255:02x}{green & 255:02x}{blue & 255:02x}"
