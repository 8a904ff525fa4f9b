"""The patch arms of Czyzewski et al. 2021: a patch takes its image's label."""

import math
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from .cuts import Squares
from .footprint import Footprint
from .method import Case
from .metrics import Floats, Integers
from .params import Aggregation, PatchParams
from .rules import aggregate
from .tuning import Example
from .voting import Voting


class Patches(Voting[PatchParams]):
    @property
    def _rules(self) -> dict[str, bool]:
        return {rule: rule == "share" for rule in get_args(Aggregation)}

    @property
    def _allowed(self) -> Sequence[str]:
        return self.params.aggregations

    def _evidence(self, logits: Floats) -> Floats:
        return np.stack([aggregate(logits, rule) for rule in get_args(Aggregation)])

    def _squares(self, footprint: Footprint) -> Squares:
        return footprint.grid(self.params.side_um)

    def _examples(self, cases: Sequence[Case], folds: Integers) -> Callable[[np.random.Generator], list[Example]]:
        sources = [
            (Footprint.of(slide).grid(self.params.side_um, overlap=0.5, least=0.75), case, fold)
            for case, fold in zip(cases, folds, strict=True)
            for slide in case.slides
        ]
        return lambda rng: [
            Example([patch], case.label, fold)
            for grid, case, fold in sources
            for patch in grid.one_by_one(math.ceil(self.params.patches / len(case.slides)), rng)
        ]
