"""The first look at a slide: its scale, tissue, quality and cells."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import NoTissueError, SlideError
from .facts import Facts
from .focus import sharpness
from .grid import Grid, Layout, lay_grids
from .readers.base import Box, Pixels, Reader
from .readers.opening import open_reader
from .scale import resolve_mpp
from .slide import Slide
from .tissue import Tissue, find_tissue, overview_shrink
from .view import View

_FOCUS_SAMPLES = 5
_COLOUR_SAMPLES = 250_000


@dataclass(frozen=True)
class Survey:
    slide: Slide
    facts: Facts
    grids: dict[float, Grid]  # by cell size


@dataclass(frozen=True)
class Overview:
    view: View
    pixels: Pixels  # of the reader's bounds
    tissue: Tissue
    mask: NDArray[np.bool_]  # the tissue within the study's region


def identify(slide: Slide) -> tuple[Slide, float]:
    """The slide with its digest, and its scale: what its features are filed under."""
    mpp = resolve_mpp(slide, open_reader(slide.path).mpp)
    return slide.with_digest(), mpp


def survey(slide: Slide, layout: Layout) -> Survey:
    reader = open_reader(slide.path)
    mpp = resolve_mpp(slide, reader.mpp)
    overview = read_overview(slide, layout)
    grids = lay_grids(reader, mpp, layout, overview.mask, overview.view)
    if not all(grids.values()):
        raise NoTissueError("no tissue was found" + (" within its region" if layout.region else ""))
    finest = grids[min(grids)]
    stride = 1 + int(np.sqrt(np.count_nonzero(overview.mask) / _COLOUR_SAMPLES))
    pixels, mask = overview.pixels[::stride, ::stride], overview.mask[::stride, ::stride]
    facts = Facts(
        width=reader.levels[0].width,
        height=reader.levels[0].height,
        mpp=mpp,
        tissue_fraction=np.count_nonzero(overview.mask) / overview.mask.size,
        ink_fraction=np.count_nonzero(overview.tissue.ink) / overview.mask.size,
        sharpness=_sharpness(reader, finest, overview),
        colour=cv2.mean(np.ascontiguousarray(pixels), np.ascontiguousarray(mask).view(np.uint8))[:3],
        cells=len(finest),
    )
    return Survey(slide, facts, grids)


def read_overview(slide: Slide, layout: Layout) -> Overview:
    reader = open_reader(slide.path)
    mpp = resolve_mpp(slide, reader.mpp)
    view = View.nearest(reader, overview_shrink(reader.bounds.width, reader.bounds.height, mpp) * 1.02)
    box = view.cover(reader.bounds)
    pixels = view.read(reader, box)
    tissue = find_tissue(pixels, mpp * view.downsample)
    mask = tissue.mask & _region_mask(slide, layout, reader, view, box) if layout.region else tissue.mask
    return Overview(view, pixels, tissue, mask)


def _region_mask(slide: Slide, layout: Layout, reader: Reader, view: View, box: Box) -> NDArray[np.bool_]:
    import shapely

    from .annotations.reading import read_regions
    from .annotations.region import region_class

    regions = read_regions(slide.annotations, reader.levels[0][:2]) if slide.annotations else []
    shapes = [r.shape for r in regions if region_class(r, dict.fromkeys(layout.region, "region"))]
    if not shapes:
        raise SlideError(
            f"it has no region '{layout.region[0]}', to which the grid is restricted. "
            "Draw one, and put the file in the annotation folder under the slide's name"
        )
    mask = np.zeros((box.height, box.width), np.uint8)
    for polygon in shapely.get_parts(shapely.union_all(shapes)):
        rings = [np.array(ring.coords) / view.downsample - box[:2] for ring in shapely.get_rings(polygon)]
        cv2.fillPoly(mask, [ring.astype(np.int32) for ring in rings], (1,))
    return mask.view(bool)


def _sharpness(reader: Reader, grid: Grid, overview: Overview) -> float:
    """The median over a few cells, of those whose centre is on tissue."""
    centres = (grid.coords + grid.level0_side / 2 - reader.bounds[:2]) / overview.view.downsample
    x, y = np.minimum(centres.astype(int), np.array(overview.mask.shape[::-1]) - 1).T
    corners = grid.corners[overview.mask[y, x]] if overview.mask[y, x].any() else grid.corners
    whole = grid.view.cover(reader.bounds)
    values = []
    for index in np.unique(np.linspace(0, len(corners) - 1, _FOCUS_SAMPLES + 2).astype(int)[1:-1]):
        left, top = corners[index].tolist()
        width, height = whole.x + whole.width - left, whole.y + whole.height - top
        values.append(sharpness(grid.view.read(reader, Box(left, top, min(grid.side, width), min(grid.side, height)))))
    return float(np.median(values))
