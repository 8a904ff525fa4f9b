"""The cells of a slide are squares, sized in microns and laid over its tissue."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import SlideError
from .readers.base import Box, Pyramid
from .resolution import Resolution

LEAST_TISSUE = 0.1  # of a cell
SCALE_TOLERANCE = 0.02  # scanners of one nominal scale differ by this much, and are not resampled for it
MOST_ENLARGEMENT = 4
_BLOCK_PX = 3584  # 16 cells of 224 px, and a whole number of 256 px tiles


@dataclass(frozen=True)
class Layout:
    """A layout says which grids are wanted. All are cut from the resolution that suits the smallest cell."""

    cell_um: tuple[float, ...] = (112.0,)
    cell_px: int = 224  # what the smallest cell is resampled to
    overlap: float = 0.0
    region: tuple[str, ...] = ()  # the layers, texts or colours of the annotations that bound the grid


@dataclass(frozen=True)
class Grid:
    """A grid holds tissue cells, in the order of the blocks in which they are read."""

    resolution: Resolution
    side: int  # in pixels that are read
    corners: NDArray[np.int64]  # x, y in pixels that are read
    places: NDArray[np.int64]  # row, column
    blocks: NDArray[np.int64]  # the block of each cell, ascending
    tissue: NDArray[np.float64]  # the share of each cell that is tissue

    def __len__(self) -> int:
        return len(self.corners)

    @property
    def coords(self) -> NDArray[np.int64]:
        """These are x, y at level 0."""
        return np.asarray(np.rint(self.corners * self.resolution.downsample), np.int64)

    @property
    def level0_side(self) -> int:
        return round(self.side * self.resolution.downsample)


def lay_grids(
    pyramid: Pyramid, mpp: float, layout: Layout, mask: NDArray[np.bool_], overview: Resolution
) -> dict[float, Grid]:
    """`mask` covers the pyramid's bounds, in the pixels of `overview`."""
    smallest = min(layout.cell_um)
    wanted = smallest / layout.cell_px / mpp
    if wanted < 1 / MOST_ENLARGEMENT / (1 + SCALE_TOLERANCE):
        raise SlideError(
            f"at {mpp:.3g} µm/px it is too coarse for cells of {smallest:g} µm, and would be enlarged "
            f"{1 / wanted:.0f} times. Use a finer scan, or correct its scale in the table's mpp column"
        )
    resolution = Resolution.nearest(pyramid, wanted * (1 + SCALE_TOLERANCE))
    side = layout.cell_px * wanted / resolution.downsample
    side = layout.cell_px if math.isclose(side, layout.cell_px, rel_tol=SCALE_TOLERANCE) else round(side)
    sides = {um: round(side * um / smallest) for um in layout.cell_um}
    block = max(1, _BLOCK_PX // max(sides.values())) * max(sides.values())
    sums = cv2.integral(mask.view(np.uint8))
    extent = resolution.cover(pyramid.bounds)
    to_mask = resolution.downsample / overview.downsample
    return {
        um: _tissue_cells(resolution, extent, side, max(1, round(side * (1 - layout.overlap))), block, sums, to_mask)
        for um, side in sides.items()
    }


def widest_block(layout: Layout) -> int:
    """No block of cells is wider or taller than this, in the pixels that are read."""
    largest_side = math.ceil(2 * layout.cell_px * max(layout.cell_um) / min(layout.cell_um))
    return max(_BLOCK_PX, largest_side) + largest_side


def _tissue_cells(
    resolution: Resolution, extent: Box, side: int, step: int, block: int, sums: cv2.typing.MatLike, to_mask: float
) -> Grid:
    def spans(length: int, limit: int) -> NDArray[np.int64]:
        starts = np.arange(0, max(length - side, 0) + step, step)
        first = np.minimum(np.rint(starts * to_mask), limit - 1)
        return np.stack([first, np.clip(np.rint((starts + side) * to_mask), first + 1, limit)]).astype(np.int64)

    (top, bottom), (left, right) = spans(extent.height, len(sums) - 1), spans(extent.width, sums.shape[1] - 1)
    bands = sums[bottom] - sums[top]
    share = (bands[:, right] - bands[:, left]) / (side * to_mask) ** 2
    # A slide whose only tissue is a speck still has its cells.
    places = np.argwhere(share >= LEAST_TISSUE if share.max() >= LEAST_TISSUE else share > 0)
    offsets = places[:, ::-1] * step
    blocks = offsets[:, 1] // block * (extent.width // block + 1) + offsets[:, 0] // block
    order = np.argsort(blocks, kind="stable")
    tissue = share[tuple(places[order].T)].clip(max=1)
    return Grid(resolution, side, offsets[order] + (extent.x, extent.y), places[order], blocks[order], tissue)


@dataclass(frozen=True)
class Block:
    resolution: Resolution
    box: Box
    squares: dict[float, NDArray[np.int64]]  # by cell size: x, y, side within the box


def blocks_of(grids: Mapping[float, Grid]) -> Iterator[Block]:
    """Every cell size is cut from the same blocks, so that several cost one decode."""
    for number in np.unique(np.concatenate([grid.blocks for grid in grids.values()])):
        squares = {}
        for um, grid in grids.items():
            corners = grid.corners[slice(*np.searchsorted(grid.blocks, [number, number + 1]))]
            if len(corners):
                squares[um] = np.column_stack([corners, np.full(len(corners), grid.side)])
        every = np.concatenate(list(squares.values()))
        x, y = every[:, :2].min(axis=0).tolist()
        right, bottom = (every[:, :2] + every[:, 2:]).max(axis=0).tolist()
        within = {um: cells - (x, y, 0) for um, cells in squares.items()}
        yield Block(grid.resolution, Box(x, y, right - x, bottom - y), within)
