"""What `inspect` reports of a slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import NoTissueError, SlideError, SlideopsError
from ..files import file_name
from ..ownership import OwnFiles
from ..progress import tracked
from .grid import Layout
from .overlay import draw_overlay
from .overview import read_overview, regions_of
from .readers.opening import open_reader
from .scale import resolve_mpp
from .slide import Slide
from .survey import survey
from .workers import Readers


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
    with Readers(1 if len(slides) == 1 else None) as readers:
        results = tracked("Inspecting", readers.map(_inspect, slides, Layout(), own), slides)
        return [
            Inspected(slide.slide_id, "error", str(result)) if isinstance(result, SlideError) else result
            for result, slide in zip(results, slides, strict=True)
        ]


def _overlay_of(slide: Slide, overlays: OwnFiles) -> Path:
    return overlays.folder / f"{file_name(slide.slide_id)}.png"


def _inspect(slide: Slide, layout: Layout, overlays: OwnFiles | None) -> Inspected:
    """As much as can be told, even of a slide that cannot be used. Runs in a reader."""
    reader, grid = open_reader(slide.path), None
    result = Inspected(slide.slide_id, width=reader.levels[0].width, height=reader.levels[0].height)
    try:
        result.mpp = resolve_mpp(slide, reader.mpp)
        overview = read_overview(slide, layout)
        result.tissue_fraction, result.ink_fraction = overview.tissue_fraction, overview.ink_fraction
        try:
            found = survey(slide, layout, overview)
            result.cells, result.sharpness = found.facts.cells, found.facts.sharpness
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
