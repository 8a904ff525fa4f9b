"""One candidate, cross-validated: what a trial does, and what it leaves."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..evaluation.metrics import Floats, Integers, Scores
from ..models.method import Case, Context, Method
from ..models.recipes import Params, build_method

_RESULTS, _LEARNT = "results.npz", "learnt.safetensors"
_SHORT_SHARE = 3  # a scout runs one round in this many


@dataclass(frozen=True)
class Job:
    method: str
    context: Context
    cases: list[Case]
    folds: Integers

    @property
    def labels(self) -> Integers:
        return np.array([case.label for case in self.cases])

    def method_with(self, params: Params) -> Method[Any]:
        return build_method(self.method, params, self.context)


@dataclass(frozen=True)
class Trial:
    params: Params
    folder: Path  # appears, whole, when the trial is done
    short: bool = False

    @property
    def done(self) -> bool:
        return self.folder.exists()

    @cached_property
    def results(self) -> dict[str, Any]:
        with np.load(self.folder / _RESULTS) as file:
            return dict(file)

    @property
    def history(self) -> Scores:
        """round, case, class: out of fold."""
        return np.asarray(self.results["history"])

    @property
    def scores(self) -> Scores:
        return np.asarray(self.history[-1])

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.scores).all()

    @property
    def variants(self) -> dict[str, Scores]:
        return {k.removeprefix("variant/"): v for k, v in self.results.items() if k.startswith("variant/")}

    @property
    def shares(self) -> Floats | None:
        return self.results.get("shares")

    @property
    def downscaling(self) -> Floats:
        return np.asarray(self.results["downscaling"])

    @property
    def learnt(self) -> Path:
        return self.folder / _LEARNT


def fit_trial(job: Job, params: Params, short: bool, cores: int, folder: Path, **where: Any) -> Scores:
    """Writes into `folder` what a Trial reads, and returns the last scores."""
    from safetensors.torch import save_file

    from ..features.encoders.device import threads

    started, method = time.perf_counter(), job.method_with(params)
    rounds = math.ceil(method.rounds / _SHORT_SHARE) if short else method.rounds
    with threads(cores):
        history = np.stack(list(islice(method.fit(job.cases, job.folds), rounds)))
    results: dict[str, Any] = {
        "history": history,
        "downscaling": [method.downscaling(case) for case in job.cases],
        "seconds": round(time.perf_counter() - started, 2),
    }
    folder.mkdir(exist_ok=True)
    if not short:
        results |= {f"variant/{name}": scores for name, scores in method.variants().items()}
        results |= {} if (shares := method.shares()) is None else {"shares": shares}
        state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in method.state().items()}
        save_file(state, folder / _LEARNT)
    np.savez(folder / _RESULTS, **results | where)
    return np.asarray(history[-1])
