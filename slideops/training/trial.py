"""One candidate, cross-validated: what a Ray Tune trial runs, and what it leaves."""

import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..models.calibration import balanced_loss
from ..models.method import Case, Context, Scores
from ..models.metrics import Floats, Integers
from ..models.recipes import Params, build_method
from ..services.cluster import node_cache
from ..services.parcels import Parcel

_RESULTS, _LEARNT = "results.npz", "learnt.safetensors"
_SCOUTING_SHARE = 3  # a scout runs one round in this many


@dataclass(frozen=True)
class Job:
    method: str
    context: Context
    cases: list[Case]
    folds: Integers

    @property
    def labels(self) -> Integers:
        return np.array([case.label for case in self.cases])


@dataclass(frozen=True)
class Trial:
    params: Params
    folder: Path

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
    def variants(self) -> dict[str, Scores]:
        return {k.removeprefix("variant/"): v for k, v in self.results.items() if k.startswith("variant/")}

    @property
    def downscaling(self) -> Floats:
        return np.asarray(self.results["downscaling"])

    @property
    def finished(self) -> bool:
        return self.learnt.exists()

    @property
    def learnt(self) -> Path:
        return self.folder / _LEARNT


def run_trial(config: dict[str, Any], parcel: Parcel[Job]) -> None:
    import ray
    import torch
    from ray import tune
    from safetensors.torch import save_file

    started, job, task = time.perf_counter(), parcel.open(node_cache()), config["task"]
    held = ray.get_runtime_context().get_assigned_resources()
    torch.set_num_threads(task["cores"])
    method = build_method(job.method, task["params"], job.context)
    rounds = -(-method.rounds // _SCOUTING_SHARE) if task["scouting"] else method.rounds
    history = np.stack(list(islice(method.fit(job.cases, job.folds), rounds)))
    results: dict[str, Any] = {
        "history": history,
        "downscaling": [method.downscaling(case) for case in job.cases],
        "seconds": round(time.perf_counter() - started, 2),
        "node": ray.get_runtime_context().get_node_id(),
        "gpus": held.get("GPU", 0),
    }
    with tempfile.TemporaryDirectory() as folder:
        if rounds == method.rounds:
            results |= {f"variant/{name}": scores for name, scores in method.variants().items()}
            state = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in method.state().items()}
            save_file(state, Path(folder, _LEARNT))
        np.savez(Path(folder, _RESULTS), **results)
        loss = balanced_loss(history[-1], job.labels)
        tune.report({"cv_loss": loss}, checkpoint=tune.Checkpoint.from_directory(folder))
