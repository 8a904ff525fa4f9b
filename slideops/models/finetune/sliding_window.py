"""In the baseline of Tomita et al. 2019, a classifier of crops of the annotated boxes is slid over the slide."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import shapely
from scipy.special import logsumexp

from ...errors import SlideopsError
from ...evaluation.metrics import Floats, Integers
from ...features.store import Embedded
from ...slides.annotations.geometry import region_class
from ...slides.tissue.overview import regions_of
from ..method import Case
from ..params import WindowParams
from .crops import Squares, result_of
from .patch_classifier import PatchClassifier
from .tissue_grid import TissueGrid
from .trainer import Example


class SlidingWindow(PatchClassifier[WindowParams]):
    @property
    def _rules(self) -> dict[str, bool]:
        return dict.fromkeys(self._allowed, True)

    @property
    def _allowed(self) -> Sequence[str]:
        return [f"windows={count}" for count in dict.fromkeys(self.params.windows)]

    def _evidence(self, logits: Floats) -> Floats:
        """Return each class's log-odds in its n-th surest window: n windows pass a threshold if that one does."""
        others = [logsumexp(np.delete(logits, grade, axis=1), axis=1) for grade in range(logits.shape[1])]
        ranked = np.sort(logits - np.transpose(others), axis=0)
        return ranked[[-min(count, len(ranked)) for count in dict.fromkeys(self.params.windows)]]

    def _squares(self, tissue: TissueGrid) -> Squares:
        return tissue.grid(self.params.side_um, self.params.overlap)

    def _examples(self, cases: Sequence[Case], folds: Integers) -> Callable[[np.random.Generator], list[Example]]:
        self.context.require_order("The sliding window")
        if not any(embedded.slide.annotations for case in cases for embedded in case.slides):
            raise SlideopsError(
                "The sliding window learns from boxes drawn around lesions, and no training slide has annotations. "
                "Give the study an annotation folder (`slideops init --annotations`), or choose another recipe."
            )
        sources = [
            (crops, grade, fold)
            for case, fold in zip(cases, folds, strict=True)
            for slide in case.slides
            for crops, grade in self._crops(slide, case.label)
        ]
        if missing := sorted({case.label for case in cases} - {grade for _, grade, _ in sources}):
            names = " or ".join(f"'{self.context.target.classes[grade]}'" for grade in missing)
            raise SlideopsError(
                f"The sliding window needs boxes of every class but the mildest, and no training slide has one of "
                f"{names}. Name a box or its layer after its class, or map its name in `annotation_classes`."
            )
        return lambda rng: [
            Example([crop], grade, fold)
            for crops, grade, fold in sources
            for crop in crops.one_by_one(self.params.crops, rng)
        ]

    def _crops(self, embedded: Embedded, label: int) -> Iterator[tuple[Squares, int]]:
        """Yield the crops of each class. Undrawn tissue may hold disease, unless the case has none."""
        grid = TissueGrid.of(embedded).grid(self.params.side_um, overlap=0.5, least=0.75)
        slide = embedded.slide
        if label == 0:
            yield grid, 0
            return
        classes = self.context.target.classes
        names = {name: name for name in classes} | dict(self.context.annotation_classes)
        regions = result_of(self.tuner.readers.submit(regions_of, slide), slide) if slide.annotations else []
        worse = shapely.Polygon()
        for grade in reversed(range(len(classes))):
            drawn = shapely.union_all([r.shape for r in regions if region_class(r, names) == classes[grade]])
            parts = [part for part in shapely.get_parts(drawn - worse) if part.area]
            if parts:
                centres = np.concatenate([_centres_in(part, grid) for part in parts])
                yield replace(grid, centres=centres, places=np.zeros(centres.shape, np.int64)), grade
                worse |= drawn


def _centres_in(shape: shapely.Polygon, grid: Squares) -> Floats:
    """Return those of the squares that lie mostly inside it. A box too small for any gives one at its middle."""
    inside = shapely.contains_xy(shape.buffer(-grid.side / 4), *grid.centres.T)
    return grid.centres[inside] if inside.any() else np.array(shape.representative_point().coords)
