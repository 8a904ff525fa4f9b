"""These are the texture baselines of Czyzewski et al. 2021."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.special import softmax

from ...errors import SlideError
from ...evaluation.metrics import Floats
from ...features.store import Embedded
from ...slides.pool import ReaderPool
from ...slides.readers.base import Box
from ...utils.parallel import prefetch
from ..finetune.crops import readers_for, result_of
from ..finetune.tissue_grid import TissueGrid
from ..method import Case, Prediction
from ..params import TextureParams
from .cooccurrence import read_texture, texture_features
from .linear import Linear

Reading = tuple[TissueGrid, Floats, Floats]  # the cells that were read, their pairs, and the features of each


class Texture(Linear[TextureParams]):
    @cached_property
    def _readers(self) -> ReaderPool:
        return readers_for(self)

    def predict(self, case: Case) -> Prediction:
        readings = list(self._read(case.slides))
        heats = [cells.heat(softmax(self._scores(features).mean(axis=1), axis=1)) for cells, _, features in readings]
        return Prediction(self._scores(_joined(readings)[None])[0].mean(axis=0), heats)

    def _describe(self, cases: Sequence[Case]) -> Floats:
        readings = self._read(slide for case in cases for slide in case.slides)
        return np.stack([_joined(islice(readings, len(case.slides))) for case in cases])

    def _read(self, slides: Iterable[Embedded]) -> Iterator[Reading]:
        for cells, future in prefetch(map(self._submit, slides), self._readers.count):
            yield cells, *result_of(future, cells.slide)

    def _submit(self, slide: Embedded) -> tuple[TissueGrid, Future[tuple[Floats, Floats] | SlideError]]:
        params = self.params
        whole = TissueGrid.of(slide)
        rows = np.linspace(0, len(whole.coords) - 1, min(params.cells, len(whole.coords))).round().astype(int)
        cells = replace(whole, coords=whole.coords[rows], places=whole.places[rows])
        info = whole.info
        # Cells stop at the image's edge, where padding would count as texture.
        sizes = np.minimum(cells.side, (info.width, info.height) - cells.coords)
        boxes = [Box(*box) for box in np.hstack([cells.coords, sizes]).tolist()]
        return cells, self._readers.submit(read_texture, slide.slide.path, boxes, info.mpp / params.mpp, params.levels)


def _joined(readings: Iterable[Reading]) -> Floats:
    return np.array(list(texture_features(np.sum([pairs for _, pairs, _ in readings], axis=0)).values()))
