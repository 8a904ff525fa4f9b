"""What `inspect` reports of a slide, and the overlay that it draws. Runs in a reader."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import NoTissueError, SlideError
from ..files import file_name, written
from .grid import Grid, Layout
from .pixels import read_picture
from .readers.opening import open_reader
from .scale import resolve_mpp
from .slide import Slide
from .survey import read_overview, regions_of, survey

_OVERLAY_PX = 2048
_TISSUE, _INK, _GRID, _ANNOTATION = (0, 170, 0), (255, 140, 0), (30, 30, 30), (0, 90, 255)


@dataclass
class Inspected:
    slide_id: str
    status: str = "ok"
    message: str = ""
    width: int | None = None
    height: int | None = None
    mpp: float | None = None
    tissue_fraction: float | None = None
    cells: int = 0
    ink_fraction: float | None = None
    sharpness: float | None = None


def inspect_slide(slide: Slide, layout: Layout, overlays: Path | None) -> Inspected:
    """As much as can be told, even of a slide that cannot be used."""
    reader, grid = open_reader(slide.path), None
    result = Inspected(slide.slide_id, width=reader.levels[0].width, height=reader.levels[0].height)
    try:
        result.mpp = resolve_mpp(slide, reader.mpp)
        overview = read_overview(slide, layout)
        result.tissue_fraction, result.ink_fraction = float(overview.mask.mean()), float(overview.tissue.ink.mean())
        try:
            found = survey(slide, layout, overview)
            result.cells, result.sharpness, grid = (
                found.facts.cells,
                found.facts.sharpness,
                found.grids[min(found.grids)],
            )
        finally:
            if overlays:
                _draw(slide, overview.mask, overview.tissue.ink, grid, overlays / f"{file_name(slide.slide_id)}.png")
        regions_of(slide)
    except SlideError as error:
        result.status, result.message = "no_tissue" if isinstance(error, NoTissueError) else "error", str(error)
    return result


def _draw(slide: Slide, tissue: NDArray[np.bool_], ink: NDArray[np.bool_], grid: Grid | None, path: Path) -> None:
    picture = read_picture(slide.path, _OVERLAY_PX)
    canvas, size = picture.pixels.copy(), picture.pixels.shape[1::-1]

    def placed(points: NDArray[np.generic]) -> NDArray[np.int32]:
        return np.rint(picture.locate(points)).astype(np.int32)

    for mask, colour in ((tissue, _TISSUE), (ink, _INK)):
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
