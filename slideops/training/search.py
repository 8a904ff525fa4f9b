"""The search, on Ray Tune: every candidate is scouted briefly, and only the best are trained to the end.

Stopping waits for all scouts, as an asynchronous scheduler would not, so that the result cannot depend on timing.
Each trial's result is kept as it arrives, and a search that was killed goes on from there.
"""

import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..files import written
from ..models.calibration import balanced_loss
from ..models.recipes import Params, build_method
from ..progress import advance
from ..services.cluster import Cluster, plain_errors
from .trial import Job, Trial, run_trial

_FINALISTS = 3  # one in this many, and a search of no more than this many stops none
_TRIALS_TO_A_GPU = 4
_RETRIES = 2  # on a cluster, where a node may be lost


def search(job: Job, candidates: Sequence[Params], folder: Path, cluster: Cluster) -> list[Trial]:
    """One trial for each candidate. The first is the fixed configuration, and is always finished."""
    trials = [Trial(params, folder / f"full-{index}") for index, params in enumerate(candidates)]
    finalists = set(range(len(candidates)))
    if len(candidates) > _FINALISTS:
        scouts = [Trial(params, folder / f"scout-{index}") for index, params in enumerate(candidates)]
        _tune(job, scouts, cluster, len(candidates), scouting=True)
        ranking = np.argsort([balanced_loss(scout.scores, job.labels) for scout in scouts], kind="stable")
        finalists = {0, *ranking[: max(_FINALISTS, len(candidates) // _FINALISTS)].tolist()}
        trials = [trials[i] if i in finalists and not scout.finished else scout for i, scout in enumerate(scouts)]
    _tune(job, [trials[index] for index in sorted(finalists)], cluster, len(candidates), scouting=False)
    return trials


def _tune(job: Job, trials: Sequence[Trial], cluster: Cluster, candidates: int, scouting: bool) -> None:
    waiting = [trial for trial in trials if not trial.folder.exists()]
    if not waiting:
        return
    task = "Scouting" if scouting else "Training"
    advance(task, 0, len(waiting))
    # As many trials as there are cores share a machine. A small search gives each more.
    sharing = min(cluster.cores_per_machine, -(-candidates // cluster.machines))
    needs_pixels = build_method(job.method, trials[0].params, job.context).needs_pixels
    if cluster.has_gpus:
        sharing = 1 if needs_pixels else min(sharing, _TRIALS_TO_A_GPU)
    cores = cluster.cores_per_machine // sharing
    resources = {"cpu": cores, "gpu": cluster.has_gpus * (10_000 // sharing) / 10_000}
    os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")  # MLflow is the record
    os.environ.setdefault("TUNE_DISABLE_SIGINT_HANDLER", "1")
    from pyarrow.fs import copy_files
    from ray import tune

    class Keeper(tune.Callback):
        def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            with written(waiting[trial.config["task"]["index"]].folder) as partial:
                partial.mkdir()
                copy_files(trial.checkpoint.path, str(partial), trial.checkpoint.filesystem)
            advance(task, sum(one.folder.exists() for one in waiting), len(waiting))

    parcel = cluster.courier.pack(job if needs_pixels else _without_pixels(job))
    tasks = [{"index": i, "params": t.params, "scouting": scouting, "cores": cores} for i, t in enumerate(waiting)]
    filesystem, scratch = _checkpoints(cluster, trials[0].folder.parent)
    name = uuid.uuid4().hex
    tuner = tune.Tuner(
        tune.with_resources(tune.with_parameters(run_trial, parcel=parcel), resources),
        param_space={"task": tune.grid_search(tasks)},
        tune_config=tune.TuneConfig(
            reuse_actors=True,
            max_concurrent_trials=sharing * cluster.machines,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=name,
            storage_path=scratch,
            storage_filesystem=filesystem,
            callbacks=[Keeper()],
            failure_config=tune.FailureConfig(_RETRIES) if cluster.address else tune.FailureConfig(fail_fast=True),
            verbose=0,
        ),
    )
    with plain_errors():
        for error in tuner.fit().errors:
            raise error
    filesystem.delete_dir(f"{scratch}/{name}")


def _checkpoints(cluster: Cluster, folder: Path) -> tuple[Any, str]:
    """Where trials leave their results. Arrow's own S3 client would ask AWS for the region of any server's bucket."""
    from fsspec import filesystem  # type: ignore[import-untyped]
    from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem

    if not cluster.storage:
        return LocalFileSystem(), str(folder / "tune")
    bucket = PyFileSystem(FSSpecHandler(filesystem("s3", use_listings_cache=False)))
    return bucket, f"{cluster.storage.removeprefix('s3://').rstrip('/')}/tune"


def _without_pixels(job: Job) -> Job:
    """So that a cluster is sent the features alone."""
    cases = [
        replace(case, slides=tuple(replace(s, slide=type(s.slide)(s.slide.slide_id, Path())) for s in case.slides))
        for case in job.cases
    ]
    return replace(job, cases=cases)
