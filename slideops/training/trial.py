"""A trial cross-validates one candidate."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..evaluation.metrics import Integers, Labels, Predictions, Scores
from ..features.store import Embedded
from ..models.method import Case, Context, Method, labels_of
from ..models.recipes import METHODS, Params, build_method
from ..models.targets.target import Target
from ..utils.files import Relocation

_RESULTS, _LEARNT = "results.npz", "learnt.safetensors"
_SHORT_SHARE = 3  # a short trial runs one round in this many


@dataclass(frozen=True)
class Job:
    method: str
    context: Context
    cases: list[Case]
    folds: Integers

    @property
    def labels(self) -> Labels:
        return labels_of(self.cases)

    @property
    def target(self) -> Target:
        return self.context.target

    @property
    def needs_pixels(self) -> bool:
        return METHODS[self.method].reads == "pixels"

    def loss(self, scores: Scores) -> float:
        return self.target.scale_and_loss(scores, self.labels)[1] if np.isfinite(scores).all() else np.inf

    def predictions(self, scores: Scores) -> Predictions:
        """They are calibrated on these same scores."""
        calls, probabilities = self.target.calibrated(scores, self.labels).predict(scores)
        patients = np.array([case.patient for case in self.cases])
        return Predictions(self.target.classes, self.labels, calls, probabilities, patients)

    def relocated(self, move: Relocation) -> Job:
        """A node is sent the slides themselves only if the method reads them."""

        def moved(own: Embedded) -> Embedded:
            slide = own.slide.relocated(move) if self.needs_pixels else own.slide
            return Embedded(slide, {um: move(path) for um, path in own.files.items()})

        cases = [replace(case, slides=tuple(map(moved, case.slides))) for case in self.cases]
        pretrained = self.context.pretrained and self.context.pretrained.relocated(move)
        return replace(self, cases=cases, context=replace(self.context, pretrained=pretrained))

    def method_with(self, params: Params) -> Method[Any]:
        return build_method(self.method, params, self.context)


@dataclass(frozen=True)
class Trial:
    params: Params
    folder: Path  # appears, whole, when the trial is done
    short: bool = False

    @property
    def cell_um(self) -> float:
        """It names the trial's view. A method that has no views gives 0."""
        return cast(float, self.params.get("cell_um", 0))

    @property
    def done(self) -> bool:
        return self.folder.exists()

    @cached_property
    def results(self) -> dict[str, Any]:
        with np.load(self.folder / _RESULTS) as file:
            return dict(file)

    @property
    def history(self) -> Scores:
        """These are the out-of-fold scores by round, case and output."""
        return np.asarray(self.results["history"])

    @property
    def scores(self) -> Scores:
        return np.asarray(self.history[-1])

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.scores).all()

    @property
    def usable(self) -> bool:
        return not (self.short or self.diverged)

    @property
    def learnt(self) -> Path:
        return self.folder / _LEARNT


def best_of_each_view(trials: Mapping[int, Trial], losses: Mapping[int, float]) -> list[int]:
    """Order the trials: every view's best, then every view's second best, and so on, each round by loss."""
    seen = Counter[float]()
    rounds = {}
    for index in sorted(trials, key=losses.__getitem__):
        seen[trials[index].cell_um] += 1
        rounds[index] = seen[trials[index].cell_um]
    return sorted(rounds, key=rounds.__getitem__)


def fit_trial(job: Job, params: Params, short: bool, cores: int, folder: Path, **where: Any) -> Scores:
    """Write into `folder` what a Trial reads, and return the last scores."""
    from safetensors.torch import save_file

    from ..features.encoders.device import threads

    started = time.perf_counter()
    method = job.method_with(params)
    rounds = math.ceil(method.rounds / _SHORT_SHARE) if short else method.rounds
    with threads(cores):
        history = np.stack(list(islice(method.fit(job.cases, job.folds), rounds)))
    results: dict[str, Any] = {
        "history": history,
        "seconds": round(time.perf_counter() - started, 2),
    }
    folder.mkdir(exist_ok=True)
    if not short:
        results |= method.diagnostics(job.cases)
        state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in method.state().items()}
        save_file(state, folder / _LEARNT)
    np.savez(folder / _RESULTS, **results | where)
    return np.asarray(history[-1])
