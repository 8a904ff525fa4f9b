"""The first look at a slide: its scale, tissue, quality and cells."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import NoTissueError, SlideError
from .facts import Facts
from .focus import sharpness
from .grid import Grid, Layout, lay_grids
from .pixels import read_squares
from .readers.base import Box, Pixels
from .readers.opening import open_reader
from .scale import resolve_mpp
from .slide import Slide
from .tissue import Tissue, find_tissue, overview_shrink
from .view import View

if TYPE_CHECKING:
    from .annotations.region import Region

_FOCUS_SAMPLES, _FOCUS_PX, _FOCUS_MPP = 5, 224, 0.5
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


def examine(slide: Slide, layout: Layout) -> tuple[Slide, Facts]:
    """All that validation asks of a slide, and its digest."""
    facts = survey(slide, layout).facts
    if slide.annotations:
        regions_of(slide)
    return slide.with_digest(), facts


def regions_of(slide: Slide) -> "list[Region]":
    from .annotations.reading import read_regions

    reader = open_reader(slide.path)
    return read_regions(slide.annotations, reader.levels[0][:2], reader.bounds[:2]) if slide.annotations else []


def survey(slide: Slide, layout: Layout, overview: Overview | None = None) -> Survey:
    reader = open_reader(slide.path)
    mpp = resolve_mpp(slide, reader.mpp)
    overview = overview or read_overview(slide, layout)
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
        tissue_fraction=int(np.count_nonzero(overview.mask)) / overview.mask.size,
        ink_fraction=int(np.count_nonzero(overview.tissue.ink)) / overview.mask.size,
        sharpness=_sharpness(slide.path, mpp, overview, reader.bounds),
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
    mask = tissue.mask & _region_mask(slide, layout, view, box) if layout.region else tissue.mask
    return Overview(view, pixels, tissue, mask)


def _region_mask(slide: Slide, layout: Layout, view: View, box: Box) -> NDArray[np.bool_]:
    import shapely

    from .annotations.region import region_class

    shapes = [r.shape for r in regions_of(slide) if region_class(r, dict.fromkeys(layout.region, "region"))]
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


def _sharpness(path: Path, mpp: float, overview: Overview, bounds: Box) -> float:
    """The median over a few squares that lie as far inside the tissue as any."""
    side = min(_FOCUS_PX * _FOCUS_MPP / mpp, bounds.width, bounds.height)
    step = max(1, math.ceil(side / overview.view.downsample))
    rows, columns = (max(1, length // step) for length in overview.mask.shape)
    whole_squares = overview.mask[: rows * step, : columns * step].view(np.uint8) * np.uint8(255)
    share = cv2.resize(whole_squares, (columns, rows), interpolation=cv2.INTER_AREA)
    places = np.argwhere(share >= 0.8 * share.max())[:, ::-1]
    places = places[np.unique(np.linspace(0, len(places) - 1, _FOCUS_SAMPLES + 2).astype(int)[1:-1])]
    centres = places * step * overview.view.downsample + side / 2 + bounds[:2]
    squares = read_squares(path, centres, side, max(1, round(side * mpp / _FOCUS_MPP)))
    return float(np.median([sharpness(square) for square in squares]))
