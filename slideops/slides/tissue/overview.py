"""An overview is a slide made small enough to see whole, with its tissue marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import SlideError
from ..grid import Layout
from ..readers.base import Box, Pixels
from ..readers.opening import open_reader
from ..resolution import Resolution
from ..slide import Slide, resolve_mpp
from .detection import Tissue, find_tissue, overview_shrink

if TYPE_CHECKING:
    from ..annotations.geometry import Region

_COLOUR_SAMPLES = 250_000


@dataclass(frozen=True)
class Overview:
    resolution: Resolution
    pixels: Pixels  # of the reader's bounds
    tissue: Tissue
    mask: NDArray[np.bool_]  # the tissue within the study's region

    @property
    def tissue_fraction(self) -> float:
        return int(np.count_nonzero(self.mask)) / self.mask.size

    @property
    def ink_fraction(self) -> float:
        return int(np.count_nonzero(self.tissue.ink)) / self.mask.size

    @property
    def colour(self) -> Sequence[float]:
        """It is the tissue's mean."""
        stride = 1 + int(np.sqrt(np.count_nonzero(self.mask) / _COLOUR_SAMPLES))
        pixels, mask = self.pixels[::stride, ::stride].copy(), self.mask[::stride, ::stride].copy()
        return cv2.mean(pixels, mask.view(np.uint8))[:3]


def read_overview(slide: Slide, layout: Layout) -> Overview:
    reader = open_reader(slide.path)
    mpp = resolve_mpp(slide, reader.mpp)
    resolution = Resolution.nearest(reader, overview_shrink(reader.bounds.width, reader.bounds.height, mpp) * 1.02)
    box = resolution.cover(reader.bounds)
    pixels = resolution.read(reader, box)
    tissue = find_tissue(pixels, mpp * resolution.downsample)
    mask = tissue.mask & _region_mask(slide, layout, resolution, box) if layout.region else tissue.mask
    return Overview(resolution, pixels, tissue, mask)


def _region_mask(slide: Slide, layout: Layout, resolution: Resolution, box: Box) -> NDArray[np.bool_]:
    import shapely

    from ..annotations.geometry import region_class

    shapes = [r.shape for r in regions_of(slide) if region_class(r, dict.fromkeys(layout.region, "region"))]
    if not shapes:
        raise SlideError(
            f"it has no region '{layout.region[0]}', to which the grid is restricted. "
            "Draw one, and put the file in the annotation folder under the slide's name"
        )
    mask = np.zeros((box.height, box.width), np.uint8)
    for polygon in shapely.get_parts(shapely.union_all(shapes)):
        rings = [np.array(ring.coords) / resolution.downsample - box[:2] for ring in shapely.get_rings(polygon)]
        cv2.fillPoly(mask, [ring.astype(np.int32) for ring in rings], (1,))
    return mask.view(bool)


def regions_of(slide: Slide) -> "list[Region]":
    """Return what is drawn on it. The import waits, as most slides have nothing."""
    if not slide.annotations:
        return []
    from ..annotations.reading import read_regions

    reader = open_reader(slide.path)
    return read_regions(slide.annotations, reader.levels[0][:2], reader.bounds[:2], reader.orientation)
