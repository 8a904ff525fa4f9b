"""A ResNet classifies squares one by one, and a rule turns its answers into the case's."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import get_args

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ...evaluation.calibration import balanced_fit
from ...evaluation.metrics import Floats, Integers, Scores
from ..method import Case, Heat, Prediction
from ..params import Aggregation, PatchParams, WindowParams
from .aggregation import aggregate, fit_thresholds, most_severe
from .crops import Squares
from .tissue_grid import TissueGrid, downscaling_of
from .trainer import Example, Tuned


class PatchClassifier[V: (PatchParams, WindowParams)](Tuned[V]):
    """One training serves every rule. Each member takes its rule and thresholds from the folds that are not its own."""

    @property
    @abstractmethod
    def _rules(self) -> dict[str, bool]:
        """These are each rule's name, and whether it has thresholds."""

    @property
    @abstractmethod
    def _allowed(self) -> Sequence[str]:
        """These are the rules that a member may take."""

    @abstractmethod
    def _evidence(self, logits: Floats) -> Floats:
        """From each square's logits, return each rule's evidence for each class."""

    @abstractmethod
    def _squares(self, tissue: TissueGrid) -> Squares:
        """Return those that are scored."""

    @abstractmethod
    def _examples(self, cases: Sequence[Case], folds: Integers) -> Callable[[np.random.Generator], list[Example]]: ...

    def _applies(self, rule: str) -> bool:
        """Thresholds find the most severe class. Between two classes it makes no difference which that is."""
        return not self._rules[rule] or self.context.target.ordered or self.context.target.outputs == 2

    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        members = int(folds.max()) + 1
        labels = np.array([case.label for case in cases])
        allowed = list(filter(self._applies, self._allowed))
        if not allowed:
            self.context.require_order("This aggregation")
        self.tuner.train(self._examples(cases, folds), members)
        logits = (self._look(case, fold)[1][0] for case, fold in zip(cases, folds, strict=True))
        found = [(self._evidence(own), np.mean(own.argmax(axis=1) > 0)) for own in logits]
        evidence: Floats = np.stack([own for own, _ in found])
        self._shares: Floats = np.array([share for _, share in found])
        names = list(self._rules)
        self._thresholds = np.zeros((members, *evidence.shape[1:]))
        self._chosen = np.zeros(members, np.int64)
        scores = np.empty_like(evidence)
        # A class that lies in one fold was scored by a member that never saw it, which says nothing of a threshold.
        learnt = np.array([len(set(folds[labels == label])) > 1 for label in range(labels.max() + 1)])[labels]
        for member in range(members):
            own = folds == member
            others = ~own & learnt if learnt.any() else ~own
            for rule in np.flatnonzero(list(self._rules.values())):
                self._thresholds[member, rule] = fit_thresholds(evidence[others, rule], labels[others])
            ruled = self._ruled(evidence, member)
            losses = {rule: balanced_fit(ruled[others, rule], labels[others])[1] for rule in map(names.index, allowed)}
            self._chosen[member] = min(losses, key=losses.__getitem__)
            scores[own] = ruled[own]
        self._variants = {name: scores[:, rule] for rule, name in enumerate(names) if self._applies(name)}
        yield scores[np.arange(len(cases)), self._chosen[folds]]

    def predict(self, case: Case) -> Prediction:
        grids, logits = self._look(case, None)
        scores = [self._ruled(self._evidence(own), member)[self._chosen[member]] for member, own in enumerate(logits)]
        probabilities = softmax(logits, axis=-1).mean(axis=0).astype(np.float32)
        values = np.split(probabilities, np.cumsum([len(grid) for grid in grids])[:-1])
        heats = [Heat(grid.corners, round(grid.side), own) for grid, own in zip(grids, values, strict=True)]
        return Prediction(np.mean(scores, axis=0), heats)

    def diagnostics(self, cases: Sequence[Case]) -> dict[str, Floats]:
        """They include the share of each case's patches that were called diseased, and each rule's own scores."""
        downscaling = downscaling_of(cases, self.params.side_um, self.params.px)
        rules = {f"rule/{name}": scores for name, scores in self._variants.items()}
        return rules | {"shares": self._shares, "downscaling": downscaling}

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"thresholds": torch.tensor(self._thresholds), "chosen": torch.tensor(self._chosen)}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._thresholds = state["thresholds"].numpy()
        self._chosen = state["chosen"].numpy()

    def _look(self, case: Case, fold: int | None) -> tuple[list[Squares], Floats]:
        """Return each slide's squares, and the logits by member, square and class."""
        grids = [self._squares(TissueGrid.of(slide)) for slide in case.slides]
        return grids, np.stack([self.tuner.each_alone(*own) for own in self.tuner.features(grids, fold).items()])

    def _ruled(self, evidence: Floats, member: int) -> Scores:
        thresholded = np.array(list(self._rules.values()))[:, None]
        return np.where(thresholded, most_severe(evidence - self._thresholds[member]), evidence)


class Patches(PatchClassifier[PatchParams]):
    @property
    def _rules(self) -> dict[str, bool]:
        return {rule: rule == "share" for rule in get_args(Aggregation)}

    @property
    def _allowed(self) -> Sequence[str]:
        return self.params.aggregations

    def _evidence(self, logits: Floats) -> Floats:
        return np.stack([aggregate(logits, rule) for rule in get_args(Aggregation)])

    def _squares(self, tissue: TissueGrid) -> Squares:
        return tissue.grid(self.params.side_um)

    def _examples(self, cases: Sequence[Case], folds: Integers) -> Callable[[np.random.Generator], list[Example]]:
        sources = [
            (TissueGrid.of(slide).grid(self.params.side_um, overlap=0.5, least=0.75), case, fold)
            for case, fold in zip(cases, folds, strict=True)
            for slide in case.slides
        ]
        # Where every case is small, an epoch would otherwise show each patch several times.
        patches = min(self.params.patches, max(len(grid) * len(case.slides) for grid, case, _ in sources))
        return lambda rng: [
            Example([patch], case.label, fold)
            for grid, case, fold in sources
            for patch in grid.one_by_one(math.ceil(patches / len(case.slides)), rng)
        ]
