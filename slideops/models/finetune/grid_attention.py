"""This is grid attention as Tomita et al. 2019 published it: the encoder learns through the attention."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from scipy.special import softmax

from ...evaluation.metrics import Floats, Integers, Scores
from ..method import Case, Heat, Prediction
from ..params import GridParams
from .aggregation import margins_of, most_severe
from .crops import Squares
from .tissue_grid import TissueGrid, downscaling_of
from .trainer import Example, Tuned


class TrainedAttention(Tuned[GridParams]):
    head_settings: ClassVar = {"heads", "kernel", "hidden", "dropout"}

    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        if self.params.pieces:
            self.context.require_order("Scoring piece by piece")
        tissues = [list(map(TissueGrid.of, case.slides)) for case in cases]

        def draw_epoch(rng: np.random.Generator) -> list[Example]:
            bags = ([self._moved(tissue, rng) for tissue in own] for own in tissues)
            return [Example(bag, case.label, fold) for bag, case, fold in zip(bags, cases, folds, strict=True)]

        self.tuner.train(draw_epoch, int(folds.max()) + 1)
        yield np.stack([self._predict(case, fold).scores for case, fold in zip(cases, folds, strict=True)])

    def predict(self, case: Case) -> Prediction:
        return self._predict(case, None)

    def diagnostics(self, cases: Sequence[Case]) -> dict[str, Floats]:
        return {"downscaling": downscaling_of(cases, self.params.side_um, self.params.px)}

    def _moved(self, tissue: TissueGrid, rng: np.random.Generator) -> Squares:
        params = self.params
        side_um = params.side_um / rng.uniform(1 - params.scaling, 1 + params.scaling)
        return tissue.grid(side_um, params.overlap, angle=rng.uniform(0, 360), shift=rng.random(2))

    def _predict(self, case: Case, fold: int | None) -> Prediction:
        params = self.params
        parts = (whole.pieces() if params.pieces else [whole] for whole in map(TissueGrid.of, case.slides))
        by_slide = [[part.grid(params.side_um, params.overlap) for part in own] for own in parts]
        grids = [grid for own in by_slide for grid in own]
        if params.pieces:
            pieces = [self._attended([grid], fold) for grid in grids]
            scores = most_severe(margins_of(np.stack([logits for logits, _ in pieces])).max(axis=0))
            # Attention sums to one in every piece, so it is weighed by how diseased the piece is.
            attention = np.concatenate([own * softmax(logits)[1:].sum() for logits, own in pieces])
        else:
            scores, attention = self._attended(grids, fold)
        heats = []
        start = 0
        for own in by_slide:
            corners = np.concatenate([grid.corners for grid in own])
            heads = attention[start : (start := start + len(corners))].astype(np.float32)
            values = heads.mean(axis=1, keepdims=True).repeat(len(scores), axis=1)  # attention has no class
            heats.append(Heat(corners, round(own[0].side), values, heads))
        return Prediction(scores, heats)

    @torch.no_grad()
    def _attended(self, bag: Sequence[Squares], fold: int | None) -> tuple[Floats, Floats]:
        """Return the members' mean logits, and their mean attention by cell and head."""
        members = [
            self.tuner.attend(member, features, [bag]) for member, features in self.tuner.features(bag, fold).items()
        ]
        logits = torch.stack([member.logits[0, 0] for member in members]).mean(0)
        attention = torch.stack([member.attention[0, 0].T for member in members]).mean(0)
        return logits.double().cpu().numpy(), attention.double().cpu().numpy()
