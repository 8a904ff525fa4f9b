"""This is what `inspect` reports of a slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import NoTissueError, SlideError, SlideopsError
from ..utils.files import atomic_write, file_name
from ..utils.logging import tracked
from ..utils.ownership import OwnFiles
from .grid import Grid, Layout
from .pixels import png_of, read_picture
from .pool import ReaderPool
from .readers.opening import open_reader
from .slide import Slide, resolve_mpp
from .survey import survey
from .tissue.overview import Overview, read_overview, regions_of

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


def inspect_slides(slides: Sequence[Slide], overlays: Path | None) -> list[Inspected]:
    if overlays and any(slide.path.parent.resolve() == overlays.resolve() for slide in slides):
        raise SlideopsError(
            f"Overlays in {overlays} would be taken for its slides, or replace them. Choose another folder."
        )
    own = OwnFiles(overlays) if overlays else None
    if own:
        own.refuse_others(_overlay_of(slide, own) for slide in slides)
        own.keep_only(own.listed())
    with ReaderPool(1 if len(slides) == 1 else None) as readers:
        results = tracked("Inspecting", readers.map(_inspect, slides, Layout(), own), slides)
        return [
            Inspected(slide.slide_id, "error", str(result)) if isinstance(result, SlideError) else result
            for result, slide in zip(results, slides, strict=True)
        ]


def _overlay_of(slide: Slide, overlays: OwnFiles) -> Path:
    return overlays.folder / f"{file_name(slide.slide_id)}.png"


def _inspect(slide: Slide, layout: Layout, overlays: OwnFiles | None) -> Inspected:
    """Tell as much as can be told, even of a slide that cannot be used. This runs in a reader."""
    reader = open_reader(slide.path)
    grid = None
    result = Inspected(
        slide.slide_id, message=reader.note, width=reader.levels[0].width, height=reader.levels[0].height
    )
    try:
        result.mpp = resolve_mpp(slide, reader.mpp)
        overview = read_overview(slide, layout)
        result.tissue_fraction = overview.tissue_fraction
        result.ink_fraction = overview.ink_fraction
        try:
            found = survey(slide, layout, overview)
            result.cells = found.info.cells
            result.sharpness = found.info.sharpness
            grid = found.grids[min(found.grids)]
        finally:
            if overlays:
                path = _overlay_of(slide, overlays)
                draw_overlay(slide, overview, grid, overlays.draft(path))
                overlays.publish(overlays.draft(path), path)
        regions_of(slide)
    except SlideError as error:
        result.status, result.message = "no_tissue" if isinstance(error, NoTissueError) else "error", str(error)
    return result


def draw_overlay(slide: Slide, overview: Overview, grid: Grid | None, path: Path) -> None:
    picture = read_picture(slide.path, _OVERLAY_PX)
    canvas = picture.pixels.copy()
    size = picture.pixels.shape[1::-1]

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
    with atomic_write(path) as partial:
        partial.write_bytes(png_of(canvas[..., ::-1]))
