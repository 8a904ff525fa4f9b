"""From the trials of a search to one calibrated model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue
from scipy.special import softmax

from ..errors import SlideopsError
from ..evaluation.calibration import Calibration, balanced_fit, balanced_loss
from ..evaluation.metrics import Floats, Integers, Predictions, Scores, calibration_errors
from ..evaluation.ood import OodDetector
from ..models.model import Manifest, Marker, Member, save_model
from .plan import Plan
from .trial import Job, Trial

_LEAST_GAIN = 0.01  # of the loss, for another seat


@dataclass(frozen=True)
class FinalModel:
    plan: Plan
    job: Job
    trials: Sequence[Trial]
    committee: dict[int, float]  # trial → weight
    scores: Scores  # out of fold
    nested_scores: Scores  # out of fold too, but each fold's are from the committee that the other folds choose

    @classmethod
    def of(cls, plan: Plan, job: Job, trials: Sequence[Trial]) -> "FinalModel":
        committee, scores = join(trials, job.labels, plan.recipe.committee)
        nested_scores = np.empty_like(scores)
        for own in (job.folds == fold for fold in np.unique(job.folds)):
            nested_scores[own] = join(trials, job.labels, plan.recipe.committee, ~own)[1][own]
        return cls(plan, job, trials, committee, scores, nested_scores)

    @cached_property
    def calibration(self) -> Calibration:
        return self._calibration_of(self.scores)

    @cached_property
    def predictions(self) -> Predictions:
        """What is reported, in which a wide search gains nothing by luck."""
        predictions = predictions_of(self.job, self.nested_scores)
        return replace(predictions, calls=self._cross_fitted(Calibration.support).argmax(axis=1))

    @property
    def unsearched(self) -> Predictions:
        """Those of the configuration that was fixed before the search, unless it diverged."""
        return self.predictions if self.trials[0].diverged else predictions_of(self.job, self.trials[0].scores)

    def calibration_errors(self) -> dict[str, float]:
        """The worst class's, and each class's. Before is the members' own confidence, joined in like proportions."""
        before = calibration_errors(self.job.labels, softmax(self.nested_scores / sum(self.committee.values()), axis=1))
        after = calibration_errors(self.job.labels, self._cross_fitted(Calibration.probabilities))
        by_class = {f"calibration_error/{name}": float(own) for name, own in zip(self.plan.classes, after, strict=True)}
        return {"calibration_error_before": float(before.max()), "calibration_error": float(after.max())} | by_class

    def save(self, folder: Path, marker: Marker) -> None:
        plan, cases = self.plan, self.job.cases
        slides = [slide for case in cases for slide in case.slides]
        ood = OodDetector.fit(slides, np.repeat(self.job.folds, [len(case.slides) for case in cases]))
        marks = {marker.patient(case.patient) for case in cases} | {marker.slide(own.slide.digest) for own in slides}
        manifest = Manifest(
            method=plan.recipe.method,
            members=tuple(Member(params=self.trials[i].params, weight=weight) for i, weight in self.committee.items()),
            features=plan.recipe.embedding,
            classes=plan.classes,
            ordered=plan.ordered,
            by_patient=plan.by_patient,
            annotation_classes=plan.annotation_classes,
            calibration=self.calibration,
            review_below=plan.review_below,
            dataset_version=plan.dataset_version,
            trained_on=tuple(sorted({*marks, marker.check})),
            training=self._profile(),
        )
        learnt = [self.trials[index].learnt for index in self.committee]
        save_model(folder, manifest, self.job.context.weights, learnt, ood)

    def _calibration_of(self, scores: Scores, rows: slice | np.ndarray = slice(None)) -> Calibration:
        positive = self.plan.classes.index(self.plan.positive_class)
        return Calibration.fit(scores[rows], self.job.labels[rows], positive, self.plan.target_sensitivity)

    def _cross_fitted(self, apply: Callable[[Calibration, Scores], Floats]) -> Floats:
        """Each fold under the calibration, and so the threshold, that the other folds give."""
        results = np.empty_like(self.nested_scores)
        for own in (self.job.folds == fold for fold in np.unique(self.job.folds)):
            results[own] = apply(self._calibration_of(self.nested_scores, ~own), self.nested_scores[own])
        return results

    def _profile(self) -> dict[str, JsonValue]:
        info = [slide.info for case in self.job.cases for slide in case.slides]
        calls = np.bincount(self.predictions.calls, minlength=len(self.plan.classes)) / len(self.job.cases)
        return {
            "calls": dict(zip(self.plan.classes, calls.tolist(), strict=True)),
            "colour": np.median([fact.colour for fact in info], axis=0).tolist(),
            "sharpness": float(np.median([fact.sharpness for fact in info])),
            "cells": float(np.median([fact.cells for fact in info])),
        }


def join(
    trials: Sequence[Trial], labels: np.ndarray, seats: int, rows: slice | np.ndarray = slice(None)
) -> tuple[dict[int, float], Scores]:
    """The committee that is best on `rows`, and its scores on every case."""
    finished = [index for index, trial in enumerate(trials) if not trial.short]
    chosen = select_ensemble([trials[index].scores for index in finished], labels, seats, rows)
    committee = {finished[place]: weight for place, weight in chosen.items()}
    return committee, np.sum([weight * trials[index].scores for index, weight in committee.items()], axis=0)


def predictions_of(job: Job, scores: Scores) -> Predictions:
    calibration = Calibration.fit(scores, job.labels)
    calls, patients = calibration.support(scores).argmax(axis=1), np.array([case.patient for case in job.cases])
    return Predictions(job.context.classes, job.labels, calls, calibration.probabilities(scores), patients)


def select_ensemble(
    candidates: Sequence[Scores], labels: Integers, seats: int, rows: slice | NDArray[np.bool_] = slice(None)
) -> dict[int, float]:
    """Candidate → the weight of its scores, best first. A seat goes to whichever helps most on `rows`, even again."""
    # Scaled by all the cases, so that committees which different rows chose give scores on one scale.
    usable = {index: scores for index, scores in enumerate(candidates) if np.isfinite(scores).all()}
    if not usable:
        raise SlideopsError("Training diverged in every trial. Lower the recipe's learning_rate.")
    scales = {index: balanced_fit(scores, labels)[0] for index, scores in usable.items()}
    seated: list[int] = []
    total, loss = np.zeros_like(candidates[0][rows]), np.inf
    while len(seated) < seats:
        joined = {index: total + scales[index] * scores[rows] for index, scores in usable.items()}
        losses = {index: balanced_loss(own / (len(seated) + 1), labels[rows]) for index, own in joined.items()}
        best = min(losses, key=losses.__getitem__)
        if losses[best] > loss * (1 - _LEAST_GAIN):
            break
        seated.append(best)
        total, loss = joined[best], losses[best]
    return {index: seated.count(index) * scales[index] / len(seated) for index in seated}
