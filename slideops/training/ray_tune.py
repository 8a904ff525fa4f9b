"""The trials of a search run on Ray Tune, and each result is kept as it arrives."""

import math
import tempfile
import uuid
from pathlib import Path
from typing import Any

import ray
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem, copy_files
from ray import tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from ..services.cluster import Cluster, node_cache, plain_errors
from ..services.file_staging import Staged
from ..services.ray_session import environment
from ..utils import s3
from ..utils.files import atomic_write
from ..utils.logging import advance
from ..utils.parallel import collect_less_often
from .successive_halving import SuccessiveHalving
from .trial import Job, Trial, fit_trial

_TRIALS_TO_A_GPU = 4
# MLflow is the record, and the terminal is slideops's. Tune keeps only the one log that it reads itself.
_QUIET = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1", "RAY_AIR_NEW_OUTPUT": "0"}
_RETRIES = 2  # on a cluster, where a node may be lost


class _Dealer(Searcher):
    """One run of Tune serves short trials and finalists, so that its actors load PyTorch and the features only once."""

    def __init__(self, halving: SuccessiveHalving) -> None:
        super().__init__()
        self._halving = halving
        self._failed = False
        self._dealt: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> Any:
        trial = next((trial for trial in self._halving.waiting() if trial not in self._dealt.values()), None)
        if self._failed or trial is None:
            return Searcher.FINISHED if self._failed or self._halving.settled else None
        self._dealt[trial_id] = trial
        return {"name": trial.folder.name, "params": trial.params, "short": trial.short}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._failed |= error

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save: the trials that are done say it all."""


class _Keeper(tune.Callback):
    def __init__(self, halving: SuccessiveHalving) -> None:
        self._halving = halving

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        with atomic_write(self._halving.folder / trial.config["name"]) as partial:
            partial.mkdir()
            copy_files(trial.checkpoint.path, str(partial), trial.checkpoint.filesystem)
        advance("Training", *self._halving.progress())


def run_on_tune(halving: SuccessiveHalving, cluster: Cluster) -> None:
    job = halving.job
    # As many trials as there are cores share a machine. A small search gives each more.
    sharing = min(cluster.cores_per_machine, math.ceil(len(halving.candidates) / cluster.machines))
    if cluster.has_gpus:
        sharing = 1 if job.needs_pixels else min(sharing, _TRIALS_TO_A_GPU)
    cores = cluster.cores_per_machine // sharing
    resources = {"cpu": cores, "gpu": cluster.has_gpus * (10_000 // sharing) / 10_000}
    staged = cluster.stager.stage([job])
    (filesystem, scratch) = _checkpoints(cluster, halving.folder)
    name = uuid.uuid4().hex
    tuner = tune.Tuner(
        tune.with_resources(tune.with_parameters(_run_trial, staged=staged, cores=cores), resources),
        tune_config=tune.TuneConfig(
            search_alg=_Dealer(halving),
            num_samples=-1,
            reuse_actors=True,
            max_concurrent_trials=sharing * cluster.machines,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=name,
            storage_path=scratch,
            storage_filesystem=filesystem,
            callbacks=[_Keeper(halving), JsonLoggerCallback()],
            failure_config=tune.FailureConfig(_RETRIES) if cluster.address else tune.FailureConfig(fail_fast=True),
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # a notebook's would show an empty box
        ),
    )
    with plain_errors(), environment(_QUIET):
        for error in tuner.fit().errors:
            raise error
    filesystem.delete_dir(f"{scratch}/{name}")


def _run_trial(config: dict[str, Any], staged: Staged[Job], cores: int) -> None:
    collect_less_often()
    [job] = staged.open(node_cache())
    context = ray.get_runtime_context()
    where = {"node": context.get_node_id(), "gpus": context.get_assigned_resources().get("GPU", 0)}
    with tempfile.TemporaryDirectory() as folder:
        scores = fit_trial(job, config["params"], config["short"], cores, Path(folder), **where)
        tune.report({"cv_loss": job.loss(scores)}, checkpoint=tune.Checkpoint.from_directory(folder))


def _checkpoints(cluster: Cluster, folder: Path) -> tuple[Any, str]:
    """Trials leave their results here. Arrow's own S3 client would ask AWS for the region of any server's bucket."""
    if not cluster.storage:
        return LocalFileSystem(), str(folder / "tune")
    bucket = PyFileSystem(FSSpecHandler(s3.filesystem()))
    return bucket, f"{cluster.storage.removeprefix('s3://').rstrip('/')}/tune"
