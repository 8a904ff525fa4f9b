"""A slide's smallest stored cells tell where its tissue lies, and grids of any size and angle are laid over it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ...evaluation.metrics import Floats, Integers
from ...features.reading import read_positions
from ...features.store import Embedded
from ...slides.readers.base import Box
from ...slides.slide import Slide, SlideInfo
from ..method import Case, Heat
from .crops import Squares

_SAMPLES = 4  # along each side of a square, to tell how much of it is on tissue


@dataclass(frozen=True)
class TissueGrid:
    slide: Slide
    info: SlideInfo
    coords: Integers
    places: Integers
    side: int
    cell_um: float

    @classmethod
    def of(cls, embedded: Embedded) -> TissueGrid:
        cells = read_positions(embedded.finest)
        return cls(embedded.slide, embedded.info, cells.coords, cells.places, cells.side, min(embedded.files))

    @property
    def box(self) -> Box:
        (x, y), (right, bottom) = self.coords.min(axis=0).tolist(), (self.coords.max(axis=0) + self.side).tolist()
        return Box(x, y, min(right, self.info.width) - x, min(bottom, self.info.height) - y)

    def pixels_in(self, um: float) -> float:
        return self.side * um / self.cell_um

    def heat(self, values: Floats) -> Heat:
        return Heat(self.coords, self.side, values.astype(np.float32))

    def pieces(self) -> list[TissueGrid]:
        """Cells that touch, if only at a corner, are one piece."""
        present = np.zeros(self.places.max(axis=0) + 1, bool)
        present[tuple(self.places.T)] = True
        piece_of = ndimage.label(present, np.ones((3, 3)))[0][tuple(self.places.T)]
        members = (piece_of == piece for piece in np.unique(piece_of))
        return [replace(self, coords=self.coords[rows], places=self.places[rows]) for rows in members]

    def grid(
        self, um: float, overlap: float = 0.0, angle: float = 0.0, shift: Floats | float = 0.0, least: float = 0.25
    ) -> Squares:
        """Return the squares that lie on tissue cells by `least` of their area, or else the best there are.

        Turning the grid by `angle` and moving it by `shift` (in steps) is turning and moving the whole tissue.
        """
        side = self.pixels_in(um)
        step = side * (1 - overlap)
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        axes = np.array([[cos, sin], [-sin, cos]])  # the grid's x and y on the slide
        cells = self.coords + self.side / 2
        along = cells @ axes.T
        reach = self.side / 2 * (abs(cos) + abs(sin))
        start = along.min(axis=0) - reach - shift * step
        # Stored corners are rounded, so a pixel's excess starts no further row.
        counts = np.ceil(np.maximum(along.max(axis=0) + reach - 1 - start - side, 0) / step).astype(int) + 1
        places = np.argwhere(np.ones(counts[::-1], bool))
        centres = (start + side / 2 + places[:, ::-1] * step) @ axes
        samples = max(_SAMPLES, math.ceil(2 * side / self.side))
        tree = KDTree(cells)
        share = np.zeros(len(centres))
        for offset in ((np.argwhere(np.ones((samples, samples))) + 0.5) / samples - 0.5) * side @ axes:
            share += np.isfinite(tree.query(centres + offset, p=np.inf, distance_upper_bound=self.side / 2 + 0.5)[0])
        kept = share >= min(least * samples**2, share.max())
        return Squares(self.slide, centres[kept], places[kept], side, angle)


def downscaling_of(cases: Sequence[Case], side_um: float, px: int) -> Floats:
    """Return each case's area before over its area after, for a method that scales squares of this side to `px`."""
    factors = ([(TissueGrid.of(slide).pixels_in(side_um) / px) ** 2 for slide in case.slides] for case in cases)
    return np.array([np.mean(own) for own in factors])
