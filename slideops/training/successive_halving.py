"""Every candidate of a search is tried briefly, and only the best of each view are trained to the end.

Stopping waits for all short trials, unlike an asynchronous scheduler, so that the result cannot depend on timing.
All of it follows from the trials that are done, so a search that was killed goes on from there.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..models.recipes import Params
from .trial import Job, Trial, best_of_each_view

_FINALISTS = 3  # one in this many, and a search of no more than this many stops none


class SuccessiveHalving:
    def __init__(self, job: Job, candidates: Sequence[Params], folder: Path, whole: bool = False) -> None:
        """With `whole`, none is stopped early."""
        self.job = job
        self.candidates = candidates
        self.folder = folder
        self._full = [Trial(params, folder / f"full-{index}") for index, params in enumerate(candidates)]
        halves = not whole and len(candidates) > _FINALISTS and job.method_with(candidates[0]).rounds > 1
        tried_briefly = candidates if halves else []
        self._short = [
            Trial(params, folder / f"short-{index}", short=True) for index, params in enumerate(tried_briefly)
        ]
        self._places = max(_FINALISTS, len(candidates) // _FINALISTS) if tried_briefly else len(candidates)

    @property
    def settled(self) -> bool:
        """It says whether every trial that will be needed is known."""
        return all(trial.done for trial in self._short)

    def waiting(self) -> list[Trial]:
        """The fixed configuration is always finished, and so can fill the wait for the last short trials."""
        finalists = sorted(self._finalists) if self.settled else [0]
        return [trial for trial in [*self._short, *(self._full[index] for index in finalists)] if not trial.done]

    def progress(self) -> tuple[int, int]:
        done = sum(trial.done for trial in self._short + self._full)
        return done, done + len(self.waiting()) + (0 if self.settled else self._places)

    def results(self) -> list[Trial]:
        """Return the longest trial of each candidate."""
        return [trial if index in self._finalists else self._short[index] for index, trial in enumerate(self._full)]

    @cached_property
    def _finalists(self) -> set[int]:
        short = dict(enumerate(self._short))
        losses = {index: self.job.loss(trial.scores) for index, trial in short.items()}
        return {0, *best_of_each_view(short, losses)[: self._places]} if short else set(range(self._places))
