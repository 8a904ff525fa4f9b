"""What can be had without looking at the tissue's structure. A model has to beat these."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..errors import SlideopsError
from ..settings import Settings
from .linear import Linear, even_heats
from .method import Case, Method, Prediction, Scores
from .metrics import Floats, Integers
from .params import LinearParams


class Majority(Method[Settings]):
    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        # One answer for all folds: the other folds are poorest in just what a member's own fold is richest in.
        commonest = np.bincount([case.label for case in cases]).argmax()
        self._scores = np.eye(len(self.context.classes))[np.full(folds.max() + 1, commonest)]
        yield self._scores[folds]

    def predict(self, case: Case) -> Prediction:
        return Prediction(self._scores.mean(axis=0), even_heats(case, self.context))

    def state(self) -> dict[str, Tensor]:
        return {"scores": torch.tensor(self._scores)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._scores = state["scores"].numpy()


class MeanColour(Linear[LinearParams]):
    def _describe(self, cases: Sequence[Case]) -> Floats:
        facts = ([slide.facts for slide in case.slides] for case in cases)
        return np.stack([np.average([f.colour for f in own], 0, [f.cells for f in own]) for own in facts])


class Site(Linear[LinearParams]):
    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        self._sites = sorted({case.site for case in cases} - {""})
        if not self._sites:
            raise SlideopsError(
                "The recipe 'site' predicts from the site alone, and no case has one. "
                "Add a `site` column to the label table, or choose another recipe."
            )
        return super().fit(cases, folds)

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"sites": torch.tensor(list(json.dumps(self._sites).encode()), dtype=torch.uint8)}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._sites = json.loads(state["sites"].numpy().tobytes())

    def _describe(self, cases: Sequence[Case]) -> Floats:
        return np.array([[case.site == site for site in self._sites] for case in cases], float)
