"""A slide and its heat maps are cut into square tiles. At each zoom the side halves, and level 0's origin is theirs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ...models.targets.target import Target
from ...slides.pixels import Picture, png_of, read_box
from ...slides.readers.base import Box
from ...slides.readers.opening import open_reader
from ..records import Record
from ..reports.heat import COLOURS, FAINTEST, Levels, Mosaic, hottest, levels_of, relative
from ..runtime.scorer import PlainHeat

TILE_PX = 512
DEEPEST = 10  # the zoom at which a tile's pixels are the slide's; at 0, one tile covers the largest slide
_MARKS = 12
_OPAQUE = np.column_stack([COLOURS[:, 2::-1], COLOURS[:, 3] * (255 / COLOURS[:, 3].max())]).astype(np.uint8)  # BGRA


def box_of(zoom: int, column: int, row: int) -> Box:
    side = TILE_PX << DEEPEST - zoom
    return Box(column * side, row * side, side, side)


def scanned_area(path: Path) -> Box:
    """This runs in a reader."""
    return open_reader(path).bounds


def tissue_tile(path: Path, box: Box) -> bytes:
    """This runs in a reader. It reads the slide's own levels, and never its label or macro image."""
    return bytes(simplejpeg.encode_jpeg(read_box(path, box, TILE_PX, TILE_PX), 88, colorsubsampling="422"))


@dataclass(frozen=True)
class Maps:
    """These are all of one slide's heat maps."""

    coords: NDArray[np.int64]
    side: int
    names: list[str]
    levels: Levels  # cell, map
    marks: list[list[list[int]]]  # by map: the corners of its most attended cells, hottest first

    @classmethod
    def of(cls, heat: PlainHeat, record: Record, target: Target) -> Maps:
        """As in the report, the hottest cell of a class's map is only as hot as that class is likely."""
        ordered = target.ordered
        shown: dict[str, tuple[NDArray[Any], float]] = {
            f"Evidence for {target.evidence_for(record.prediction)}": (heat["values"], record.strength)
        }
        outputs: list[Any] = list(heat.get("outputs", np.empty(0)).T)
        by_class = list(zip(record.probabilities.items(), outputs, strict=False))
        if len(by_class) > 1 + ordered:  # on a scale of severity, the mildest class is what the others are set against
            shown |= {f"Evidence for {name}": (own, chance) for (name, chance), own in by_class[ordered:]}
        if heat["heads"] is not None:
            shown |= {f"Attention of head {head}": (own, 1) for head, own in enumerate(heat["heads"].T, 1)}
        shares = relative(np.column_stack([values for values, _ in shown.values()]))
        coords, side = heat["coords"], int(heat["side"])
        marks = [coords[hottest(coords, side, own, _MARKS)].tolist() for own in shares.T]
        return cls(
            coords, side, list(shown), levels_of(shares * [max(own, FAINTEST) for _, own in shown.values()]), marks
        )

    @property
    def extent(self) -> Box:
        corner = self.coords.min(axis=0)
        return Box(*corner.tolist(), *(self.coords.max(axis=0) + self.side - corner).tolist())

    def tile(self, index: int, box: Box) -> bytes:
        return png_of(_OPAQUE[self._painted(self.levels[:, index], box)])

    def outline(self, box: Box) -> bytes:
        """Where there is only a file of features, its cells are drawn in grey for the tissue."""
        return png_of(255 - self._painted(np.full(len(self.coords), 50, np.uint8), box))

    def _painted(self, levels: Levels, box: Box) -> Levels:
        x, y = (self.coords - box[:2]).T
        within = (x > -self.side) & (x < box.width) & (y > -self.side) & (y < box.height)
        blank = Picture(np.empty((TILE_PX, TILE_PX, 3), np.uint8), box)
        mosaic = Mosaic.of(blank, self.coords[within], self.side, levels[within, None])
        return np.asarray(mosaic.levels[0].repeat(mosaic.widths, axis=1).repeat(mosaic.heights, axis=0))
