"""A picture of a slide with its tissue, ink, grid and annotations. Runs in a reader."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..files import written
from .grid import Grid
from .overview import Overview, regions_of
from .pixels import read_picture
from .slide import Slide

_OVERLAY_PX = 2048
_TISSUE, _INK, _GRID, _ANNOTATION = (0, 170, 0), (255, 140, 0), (30, 30, 30), (0, 90, 255)


def draw_overlay(slide: Slide, overview: Overview, grid: Grid | None, path: Path) -> None:
    picture = read_picture(slide.path, _OVERLAY_PX)
    canvas, size = picture.pixels.copy(), picture.pixels.shape[1::-1]

    def placed(points: NDArray[np.generic]) -> NDArray[np.int32]:
        return np.rint(picture.locate(points)).astype(np.int32)

    for mask, colour in ((overview.mask, _TISSUE), (overview.tissue.ink, _INK)):
        shown = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        canvas[shown > 0] = canvas[shown > 0] * 0.8 + np.multiply(colour, 0.2)
        cv2.drawContours(canvas, cv2.findContours(shown, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, colour, 2)
    if grid:
        corners = grid.coords[:, None] + grid.level0_side * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        cv2.polylines(canvas, list(placed(corners)), True, _GRID)
    for region in regions_of(slide):
        import shapely

        rings = shapely.get_rings(shapely.get_parts(region.shape))
        cv2.polylines(canvas, [placed(np.array(ring.coords)) for ring in rings], True, _ANNOTATION, 3)
    with written(path) as partial:
        partial.write_bytes(cv2.imencode(".png", canvas[..., ::-1])[1].tobytes())
