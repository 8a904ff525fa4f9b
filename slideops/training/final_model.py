"""The final model joins the best trials of a search, and is calibrated on their out-of-fold scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from ..errors import SlideopsError
from ..evaluation.metrics import Predictions, Scores
from ..evaluation.ood import OodDetector
from ..models.model import COARSEST_HEAT_UM, Manifest, Marker, Member, save_model
from .plan import Plan
from .trial import Job, Trial, best_of_each_view

_LEAST_LEAD = 0.5  # a member's lead over knowing nothing, as a share of the best trial's

Rows = slice | NDArray[np.bool_]


@dataclass(frozen=True)
class FinalModel:
    job: Job
    trials: Sequence[Trial]
    ensemble: dict[int, float]  # trial → weight, best first
    nested_scores: Scores  # each fold's out-of-fold scores, from the ensemble that the other folds choose

    @classmethod
    def of(cls, job: Job, trials: Sequence[Trial], size: int) -> FinalModel:
        usable = {index: trial for index, trial in enumerate(trials) if trial.usable}
        if not usable:
            raise SlideopsError("Training diverged in every trial. Lower the recipe's learning_rate.")
        nested_scores = np.empty_like(trials[0].scores)
        for own in (job.folds == fold for fold in np.unique(job.folds)):
            nested_scores[own] = _joined(trials, select_ensemble(job, usable, size, ~own))[own]
        return cls(job, trials, select_ensemble(job, usable, size), nested_scores)

    @property
    def scores(self) -> Scores:
        return _joined(self.trials, self.ensemble)

    @property
    def members(self) -> dict[int, float]:
        """If the ensemble's cells are all too large for a heat map, a trial that has no say in the call draws it."""
        fine = [index for index, trial in enumerate(self.trials) if trial.usable and trial.cell_um <= COARSEST_HEAT_UM]
        if not fine or set(fine) & set(self.ensemble):
            return self.ensemble
        order = {index: (self.trials[index].cell_um, self.job.loss(self.trials[index].scores)) for index in fine}
        return self.ensemble | {min(order, key=order.__getitem__): 0}

    @cached_property
    def predictions(self) -> Predictions:
        """These are what is reported. A wide search gains nothing in them by luck, and nor does a threshold."""
        return replace(self.job.predictions(self.nested_scores), calls=self._cross_fitted.calls)

    @property
    def unsearched(self) -> Predictions:
        """These are of the configuration that was fixed before the search, unless it diverged."""
        return self.predictions if self.trials[0].diverged else self.job.predictions(self.trials[0].scores)

    def calibration_errors(self) -> dict[str, float]:
        """Before calibration, the members' own confidence is joined in the same proportions."""
        return self.job.target.calibration_errors(self.nested_scores / sum(self.ensemble.values()), self._cross_fitted)

    def save(self, folder: Path, plan: Plan, marker: Marker) -> None:
        cases = self.job.cases
        slides = [slide for case in cases for slide in case.slides]
        members = [Member(params=self.trials[index].params, weight=weight) for index, weight in self.members.items()]
        # The smallest cells are always used, since they tell unfamiliar slides.
        used = [plan.recipe.embedding.cell_um[0], *(member.params.get("cell_um") for member in members)]
        encoders = {um: encoder for um, encoder in plan.encoders().items() if um in used}
        marks = {marker.patient(case.patient) for case in cases} | {marker.slide(own.slide.digest) for own in slides}
        manifest = Manifest(
            method=plan.recipe.method,
            members=tuple(members),
            features=plan.recipe.embedding,
            encoders={um: encoder.folder.name for um, encoder in encoders.items()},
            target=plan.target.calibrated(self.scores, self.job.labels),
            by_patient=plan.by_patient,
            annotation_classes=plan.annotation_classes,
            dataset_version=plan.dataset_version,
            trained_on=tuple(sorted({*marks, marker.check})),
            training=self._profile(),
        )
        folds = np.repeat(self.job.folds, [len(case.slides) for case in cases])
        ood = OodDetector.fit(slides, folds, plan.recipe.embedding)
        save_model(folder, manifest, encoders.values(), [self.trials[index].learnt for index in self.members], ood)

    @cached_property
    def _cross_fitted(self) -> Predictions:
        """Each fold is under the calibration, and so the threshold, that the other folds give."""
        job = self.job
        result = job.predictions(self.nested_scores)
        for own in (job.folds == fold for fold in np.unique(job.folds)):
            target = job.target.calibrated(self.nested_scores[~own], job.labels[~own])
            result.calls[own], result.probabilities[own] = target.predict(self.nested_scores[own])
        return result

    def _profile(self) -> dict[str, JsonValue]:
        infos = [slide.info for case in self.job.cases for slide in case.slides]
        calls = self.predictions.calls
        return {
            "calls": {name: float(np.mean(calls == index)) for index, name in enumerate(self.job.target.classes)},
            "colour": [float(own) for own in np.median([info.colour for info in infos], axis=0)],
            "sharpness": float(np.median([info.sharpness for info in infos])),
            "cells": float(np.median([info.cells for info in infos])),
        }


def select_ensemble(job: Job, trials: dict[int, Trial], size: int, rows: Rows = slice(None)) -> dict[int, float]:
    """Return each chosen trial's weight, going by `rows`. They are the best of each view, unless they know little.

    Views err on different cases, and in a small cohort that is surer than which of two trials is the better.
    """
    labels = job.labels[rows]
    fits = {index: job.target.scale_and_loss(trial.scores[rows], labels) for index, trial in trials.items()}
    losses = {index: loss for index, (_, loss) in fits.items()}
    best, *others = best_of_each_view(trials, losses)[:size]
    ignorant = job.target.scale_and_loss(np.zeros_like(trials[best].scores[rows]), labels)[1]
    chosen = [best, *(own for own in others if ignorant - losses[own] > _LEAST_LEAD * abs(ignorant - losses[best]))]
    shares = {index: max(losses[index], 1e-9) ** -2 for index in chosen}
    return {index: fits[index][0] * share / sum(shares.values()) for index, share in shares.items()}


def _joined(trials: Sequence[Trial], ensemble: dict[int, float]) -> Scores:
    return np.asarray(np.sum([weight * trials[index].scores for index, weight in ensemble.items()], axis=0))
