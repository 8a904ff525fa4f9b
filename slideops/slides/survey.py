"""A survey is the first look at a slide: its scale, tissue, quality and cells."""

from dataclasses import dataclass
from typing import NamedTuple

from ..errors import NoTissueError
from .grid import Grid, Layout, lay_grids
from .readers.opening import open_reader
from .slide import Slide, SlideInfo, resolve_mpp
from .tissue.focus import slide_sharpness
from .tissue.overview import Overview, read_overview, regions_of
from .twins import thumbnail_of


@dataclass(frozen=True)
class Survey:
    info: SlideInfo
    grids: dict[float, Grid]  # by cell size


def identify(slide: Slide) -> tuple[Slide, float]:
    """Return the slide with its digest, and its scale, under which its features are filed."""
    mpp = resolve_mpp(slide, open_reader(slide.path).mpp)
    return slide.with_digest(), mpp


class Examined(NamedTuple):
    slide: Slide  # with its digest
    info: SlideInfo
    thumbnail: str


def examine(slide: Slide, layout: Layout) -> Examined:
    """Find all that validation asks of a slide."""
    overview = read_overview(slide, layout)
    info = survey(slide, layout, overview).info
    regions_of(slide)
    return Examined(slide.with_digest(), info, thumbnail_of(overview.pixels))


def survey(slide: Slide, layout: Layout, overview: Overview | None = None) -> Survey:
    reader = open_reader(slide.path)
    mpp = resolve_mpp(slide, reader.mpp)
    overview = overview or read_overview(slide, layout)
    grids = lay_grids(reader, mpp, layout, overview.mask, overview.resolution)
    if not all(grids.values()):
        raise NoTissueError("no tissue was found" + (" within its region" if layout.region else ""))
    info = SlideInfo(
        width=reader.levels[0].width,
        height=reader.levels[0].height,
        mpp=mpp,
        tissue_fraction=overview.tissue_fraction,
        ink_fraction=overview.ink_fraction,
        sharpness=slide_sharpness(slide.path, mpp, overview, reader.bounds),
        colour=overview.colour,
        cells=len(grids[min(grids)]),
    )
    return Survey(info, grids)
