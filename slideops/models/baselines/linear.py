"""A baseline is a linear classifier of a few numbers for each case, and is kept as its coefficients."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import Tensor

from ...errors import SlideopsError
from ...evaluation.metrics import Floats, Integers, Labels, Scores
from ...utils.settings import Settings
from ..finetune.tissue_grid import TissueGrid
from ..method import Case, Context, Heat, Method, Prediction, labels_of
from ..params import LinearParams

_UNSEEN = 5.0  # how far below the others a member puts a class of which it saw no case


class Linear[L: LinearParams](Method[L]):
    @abstractmethod
    def _describe(self, cases: Sequence[Case]) -> Floats:
        """Return each case's features."""

    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        features = self._describe(cases)
        labels = labels_of(cases)
        shape = (int(folds.max()) + 1, self.context.target.outputs)
        self._slopes, self._biases = np.zeros((*shape, features.shape[1])), np.zeros(shape)
        for member in range(shape[0]):
            self._fit_member(member, features[folds != member], labels[folds != member])
        yield self._scores(features)[np.arange(len(cases)), folds]

    def predict(self, case: Case) -> Prediction:
        return Prediction(self._scores(self._describe([case]))[0].mean(axis=0), even_heats(case, self.context))

    def state(self) -> dict[str, Tensor]:
        return {name: torch.tensor(getattr(self, f"_{name}")) for name in ("slopes", "biases")}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._slopes, self._biases = (state[name].numpy() for name in ("slopes", "biases"))

    def _scores(self, features: Floats) -> Scores:
        """The axes are case, member and class."""
        scores: Scores = np.einsum("nf,mcf->nmc", features, self._slopes) + self._biases
        return np.where(np.isnan(self._biases), np.nanmin(scores, axis=-1, keepdims=True) - _UNSEEN, scores)

    def _fit_member(self, member: int, features: Floats, labels: Labels) -> None:
        scaler = StandardScaler().fit(features)
        slopes, biases = self.context.target.linear_fit(scaler.transform(features), labels, self._classifier)
        self._slopes[member] = slopes / scaler.scale_
        self._biases[member] = biases - self._slopes[member] @ scaler.mean_

    def _classifier(self, classes: int) -> object:
        return {
            "lda": LinearDiscriminantAnalysis("lsqr", shrinkage="auto", priors=np.full(classes, 1 / classes)),
            "logistic": LogisticRegression(alpha=1 / self.params.c, class_weight="balanced", max_iter=2000),
            "svm": LinearSVC(C=self.params.c, class_weight="balanced", dual=False, max_iter=10_000),
        }[self.params.classifier]


def even_heats(case: Case, context: Context) -> list[Heat]:
    """They serve a method that looks at no place more than another."""
    tissues = map(TissueGrid.of, case.slides)
    return [tissue.heat(np.ones((len(tissue.coords), context.target.outputs))) for tissue in tissues]


class Majority(Method[Settings]):
    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        # One answer for all folds: the other folds are poorest in just what a member's own fold is richest in.
        self._scores = np.tile(self.context.target.usual_scores(labels_of(cases)), (int(folds.max()) + 1, 1))
        yield self._scores[folds]

    def predict(self, case: Case) -> Prediction:
        return Prediction(self._scores.mean(axis=0), even_heats(case, self.context))

    def state(self) -> dict[str, Tensor]:
        return {"scores": torch.tensor(self._scores)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._scores = state["scores"].numpy()


class MeanColour(Linear[LinearParams]):
    def _describe(self, cases: Sequence[Case]) -> Floats:
        info = ([slide.info for slide in case.slides] for case in cases)
        return np.stack([np.average([f.colour for f in own], 0, [f.cells for f in own]) for own in info])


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
