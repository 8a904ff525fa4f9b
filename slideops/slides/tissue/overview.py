"""An overview is a slide made small enough to see whole, with its tissue marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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
    ink: NDArray[np.bool_]  # likewise

    @property
    def tissue_fraction(self) -> float:
        return int(np.count_nonzero(self.mask)) / self.mask.size

    @property
    def ink_fraction(self) -> float:
        return int(np.count_nonzero(self.ink)) / self.mask.size

    @property
    def colour(self) -> Sequence[float]:
        """It is the tissue's mean."""
        return cv2.mean(self._tissue_pixels[None])[:3] if self.mask.any() else (0.0, 0.0, 0.0)

    @property
    def looks_like_he(self) -> bool:
        """Eosin takes clearly more green than red or blue. Brown, blue, green, orange and black stains do not."""
        red, green, blue = np.log(self.tissue.glass / self._tissue_pixels.clip(1)).T
        other_dye = (np.maximum(red, blue) > 1.05 * green) & (green > 0.1)  # red beside blue is purple on average
        pink = max(red.sum(), blue.sum()) < 0.9 * green.sum() and red.sum() + blue.sum() < 1.4 * green.sum()
        return bool(pink and other_dye.sum() < 0.2 * len(green))

    @cached_property
    def _tissue_pixels(self) -> Pixels:
        stride = 1 + int(np.sqrt(np.count_nonzero(self.mask) / _COLOUR_SAMPLES))
        return self.pixels[::stride, ::stride][self.mask[::stride, ::stride]]


def read_overview(slide: Slide, layout: Layout) -> Overview:
    reader = open_reader(slide.path)
    mpp = resolve_mpp(slide, reader.mpp)
    resolution = Resolution.nearest(reader, overview_shrink(reader.bounds.width, reader.bounds.height, mpp) * 1.02)
    box = resolution.cover(reader.bounds)
    pixels = resolution.read(reader, box)
    tissue = find_tissue(pixels, mpp * resolution.downsample)
    if not layout.region:
        return Overview(resolution, pixels, tissue, tissue.mask, tissue.ink)
    region = _region_mask(slide, layout, resolution, box)
    return Overview(resolution, pixels, tissue, tissue.mask & region, tissue.ink & region)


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


def regions_of(slide: Slide) -> list[Region]:
    """Return what is drawn on it. The import waits, as most slides have nothing."""
    if not slide.annotations:
        return []
    from ..annotations.reading import read_regions

    reader = open_reader(slide.path)
    return read_regions(slide.annotations, reader.levels[0][:2], reader.bounds[:2], reader.orientation)
